//! The attribute that runs a test on the rig.

use std::cell::Cell;

thread_local! {
    static IS_RIG_TEST: Cell<bool> = const { Cell::new(false) };
}

/// `#[apply(on_the_rig)]` takes the place of `#[tokio::test]`.
#[allow(unused_macros, reason = "`tests/whole` includes this file too")]
macro_rules! on_the_rig {
    ($(#[$attribute:meta])* async fn $name:ident() $(-> $output:ty)? $body:block) => {
        $(#[$attribute])*
        #[test]
        fn $name() $(-> $output)? {
            async fn test() $(-> $output)? $body
            $crate::support::run_on_the_rig(test())
        }
    };
}
pub(crate) use on_the_rig;

/// The same, for a test whose faults no real API server can be made to have.
#[allow(unused_macros, reason = "`tests/whole` includes this file too")]
macro_rules! only_on_the_rig {
    (async fn $name:ident() -> $output:ty $body:block) => {
        #[test]
        fn $name() -> $output {
            async fn test() -> $output $body
            $crate::support::simulate(test())
        }
    };
}
pub(crate) use only_on_the_rig;

/// With `BERTH_REAL` set, it runs `test` on a real API server instead, which shows whether the rig has drifted.
pub fn run_on_the_rig<T>(test: impl Future<Output = T>) -> T {
    if std::env::var_os("BERTH_REAL").is_some() {
        IS_RIG_TEST.set(true);
        let output = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test);
        IS_RIG_TEST.set(false);
        return output;
    }
    simulate(test)
}

pub fn simulate<T>(test: impl Future<Output = T>) -> T {
    let seed = std::env::var("BERTH_SEED").map_or(1, |seed| seed.parse().unwrap());
    eprintln!("BERTH_SEED={seed}");
    berth_rig::simulate(seed, async { Ok(test.await) }).unwrap()
}

/// Such a test has no admission, even on a real API server, since the rig has none.
pub fn is_rig_test() -> bool {
    berth_rig::is_simulating() || IS_RIG_TEST.get()
}
