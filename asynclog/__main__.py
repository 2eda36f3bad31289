from asynclog._commands import main

raise SystemExit(main())
