"""The commands and admin routes that rotate `state.key`. The encryption itself is in `proxy.storage`."""
