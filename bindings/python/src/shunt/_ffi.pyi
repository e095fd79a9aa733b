# The build generates this module from shunt.h.
from typing import Any

ffi: Any
