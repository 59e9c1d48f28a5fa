"""The surveys that have names. Nothing here imports JAX, so that --help can list them."""

# The sky fraction, one beam and one depth, and then each channel's frequency in GHz, beam in
# arcminutes, white noise in µK arcminutes and atmospheric knee in ell. The first two surveys'
# single beam and depth are the paper's. Channels below 90 GHz and above 280 GHz are left out.
_CMB_HD = (
    0.6,
    0.42,
    0.7,
    ((90, 0.42, 0.7, 0), (150, 0.25, 0.8, 0), (220, 0.17, 2.0, 0), (280, 0.13, 2.7, 0)),
)
CHANNEL_SURVEYS = {
    # The baseline of Simons Observatory Collaboration 2019, arXiv:1808.07445.
    "so-lat": (
        0.4,
        1.5,
        6.0,
        (
            (93, 2.2, 8.0, 1090),
            (145, 1.4, 10.0, 1640),
            (225, 1.0, 22.0, 2090),
            (280, 0.9, 54.0, 1490),
        ),
    ),
    # Sehgal et al. 2019, arXiv:1906.10134.
    "stage4": _CMB_HD,
    "cmb-hd": _CMB_HD,
    # Five years on the main field, Sobrin et al. 2022, arXiv:2106.11202.
    "spt3g": (
        0.036,
        1.2,
        2.2,
        ((90, 1.7, 3.0, 1200), (150, 1.2, 2.2, 2200), (220, 1.0, 8.8, 2300)),
    ),
    # CMB-S4's wide survey, Abazajian et al. 2019, arXiv:1907.04473.
    "s4-wide": (
        0.5,
        1.4,
        2.1,
        (
            (93, 2.2, 1.9, 1932),
            (145, 1.4, 2.1, 3917),
            (225, 0.9, 6.9, 6740),
            (278, 0.7, 16.8, 6792),
        ),
    ),
}
# Each published noise curve's bundled file, its column and its sky fraction. Those of Raghunathan &
# Omori 2023 have the sky fractions of their notebook on band-power errors.
ILC_SURVEYS = {
    "spt3g-ilc": ("ilc_raghunathan", "spt3g", 0.03),
    "spt4-ilc": ("ilc_raghunathan", "spt4", 0.03),
    "so-baseline-ilc": ("ilc_raghunathan", "so_baseline", 0.4),
    "so-goal-ilc": ("ilc_raghunathan", "so_goal", 0.4),
    "s4-wide-ilc": ("ilc_raghunathan", "s4_wide", 0.5),
    "s4-deep-ilc": ("ilc_raghunathan", "s4_deep", 0.03),
    "so-lat-ilc": ("ilc_simons", "deproj_0", 0.4),
    "so-lat-ilc-no-tsz": ("ilc_simons", "deproj_1", 0.4),
    "so-lat-ilc-no-cib": ("ilc_simons", "deproj_2", 0.4),
    "so-lat-ilc-no-tsz-cib": ("ilc_simons", "deproj_3", 0.4),
}
