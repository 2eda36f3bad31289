from asynclog._cli import main

raise SystemExit(main())
