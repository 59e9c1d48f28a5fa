"""Catalogues of runs, the LoReLi II figures and the stand-in calibrated on them."""
