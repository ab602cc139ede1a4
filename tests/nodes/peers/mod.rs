//! Other people's programs beside Berth, on real nodes. `cargo test-peers` runs these.

mod moving_in;
