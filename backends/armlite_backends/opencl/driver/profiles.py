"""What Mesa's driver reports of four GPUs, for `armlite explain --for`."""

from armlite_backends.opencl.driver.features import Features


def _mesa(name: str, vendor: str, units: int, images_read: int, full_profile: bool) -> Features:
    return Features(
        name=name,
        vendor=vendor,
        platform="rusticl",
        compute_units=units,
        extensions=frozenset({"cl_khr_fp16", "cl_khr_integer_dot_product"}),
        full_profile=full_profile,
        half_arithmetic=True,
        image_size=(16384, 16384),
        images_read=images_read,
    )


PROFILES = {
    "mali-g52": _mesa("Mali-G52 r1 MC4 (Panfrost)", "Arm", 4, 128, full_profile=True),
    "mali-g610": _mesa("Mali-G610 MC4 (Panfrost)", "Arm", 4, 128, full_profile=True),
    "adreno-660": _mesa("FD660", "Qualcomm", 3, 16, full_profile=False),
    "adreno-740": _mesa("FD740", "Qualcomm", 6, 16, full_profile=False),
}
