"""HTTP mechanics that know nothing of guards: targets, headers, bodies, timers and tunnels."""
