"""The addresses of OpenCL functions that pyopencl does not bind, for calls through ctypes."""

import ctypes
import os

import pyopencl as cl


def core_address(name: str) -> int | None:
    """The function that pyopencl itself would call.

    A preloaded library comes before pyopencl's own loader, which would crash on its handles.
    """
    for library in [None] * (os.name == "posix") + [cl._cl.__file__]:
        if function := getattr(ctypes.CDLL(library), name, None):
            return ctypes.cast(function, ctypes.c_void_p).value
    return None


def extension_address(platform: cl.Platform, name: str) -> int | None:
    look_up = core_address("clGetExtensionFunctionAddressForPlatform")
    prototype = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)
    return prototype(look_up)(platform.int_ptr, name.encode()) if look_up else None
