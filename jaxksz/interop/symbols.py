"""Each quantity's symbol in LaTeX, and its unit."""

_MICRO_KELVIN_SQUARED = r"$\mu$K$^2$"
SYMBOLS = {
    "f_x": ("f_X", ""),
    "r_hs": (r"r_\mathrm{H/S}", ""),
    "log10_tau_sf": (r"\log_{10}\tau_\mathrm{SF}", "Gyr"),
    "log10_m_min": (r"\log_{10}M_\mathrm{min}", r"$M_\odot$"),
    "f_esc": (r"f_\mathrm{esc}", ""),
    "a_hksz": (r"A_\mathrm{hkSZ}", _MICRO_KELVIN_SQUARED),
    "a_bias": (r"A_\mathrm{bias}", ""),
    "tau": (r"\tau_\mathrm{CMB}", ""),
    "z_mid": (r"z_\mathrm{mid}", ""),
    "z_end": (r"z_\mathrm{end}", ""),
    "duration": (r"\Delta z", ""),
    "patchy_3000": (r"D_{3000}^\mathrm{patchy}", _MICRO_KELVIN_SQUARED),
    "log10_alpha0": (r"\log_{10}\alpha_0", "Mpc$^3$"),
    "log10_bubble_power": (r"\log_{10} \alpha_0 \kappa^3", ""),
    "ksz_3000": (r"D_{3000}^\mathrm{kSZ}", r"$\mu$K$^2$"),
    "tsz_3000": (r"D_{3000}^\mathrm{tSZ}", r"$\mu$K$^2$"),
    "kappa": (r"\kappa", "Mpc$^{-1}$"),
    "k_f": ("k_f", "Mpc$^{-1}$"),
    "g": ("g", ""),
    "H0": ("H_0", "km/s/Mpc"),
    "ombh2": (r"\Omega_b h^2", ""),
    "omch2": (r"\Omega_c h^2", ""),
    "A_s": ("A_s", ""),
    "n_s": ("n_s", ""),
}
