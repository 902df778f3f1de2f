"""The OpenCL targets, on the device that the tests use."""

from armlite_backends.opencl.driver import devices
from armlite_backends.opencl.driver.features import features_of
from armlite_backends.opencl.targets import selection


def target_here(name):
    return selection.target_for(name, features_of(devices.open_queue(None)[0].device))
