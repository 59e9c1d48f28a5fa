"""SPT's real band powers with made-up windows and beams, laid out as its release is."""

import numpy as np

# Ours, and those of the public likelihood.
NAMES = {
    "tsz_3000": "czero_tsz",
    "dust_poisson_3000": "czero_dg_po",
    "beta_poisson": "beta_dg_po",
    "kelvin_poisson": "T_dg_po",
    "beta_variance": "sigmasq_dg_po",
    "dust_one_halo_3000": "czero_dg_cl",
    "dust_two_halo_3000": "czero_dg_cl2",
    "beta_clustered": "beta_dg_cl",
    "radio_3000": "czero_rg_po",
    "alpha_radio": "alpha_rg",
    "xi": "tsz_dg_cor",
    "cirrus_3000": "czero_cirrus",
    "frequency_shift": "FTS_calibration_error",
}


def lay_out(source, root):
    folder = root / "likelihood/data/spt_hiell_2020"
    folder.mkdir(parents=True)
    (root / "likelihood/ptsrc").symlink_to(source / "ptsrc")
    for path in (source / "real").iterdir():
        (folder / path.name.replace("2019", "2020")).write_bytes(path.read_bytes())
    made_up = np.load(source / "made_up/windows_and_beams.npz")
    ends = made_up["ell"][[0, -1]].astype("<i4").tobytes()
    windows = made_up["windows"][made_up["bin_of_row"]].astype("<f8").tobytes()
    (folder / "spt_hiell_2020_window.bin").write_bytes(ends + windows)
    made_up["beam_fractional_cov"].astype("<f8").tofile(folder / "spt_hiell_2020_beamerr.bin")
    return root
