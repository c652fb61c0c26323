"""Generated, model-labelled sentences for measuring the detectors. Written without reading them."""
