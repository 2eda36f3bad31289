"""The C extension. All else is in pyproject.toml."""

from glob import glob

from setuptools import Extension, setup

native = Extension(
    "asynclog._native",
    sources=sorted(glob("asynclog/_c/*.c")),
    depends=glob("asynclog/_c/*.h"),
    libraries=["m", "pthread"],
    optional=True,  # without it, asynclog uses the twin in _core/appender.py
)
setup(ext_modules=[native])
