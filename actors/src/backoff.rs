//! How long to wait before trying again.

use crate::model::Millis;

/// The wait after `failures` failures in a row: `first`, doubled for each further one, up to `max`.
pub(crate) fn backoff(first: Millis, max: Millis, failures: u32) -> Millis {
    let doublings = failures.saturating_sub(1).min(30);
    first.saturating_mul(1 << doublings).min(max).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_doubles_up_to_the_limit_and_is_never_zero() {
        assert_eq!(
            [0, 1, 2, 3, 4, u32::MAX].map(|failures| backoff(100, 500, failures)),
            [100, 100, 200, 400, 500, 500]
        );
        assert_eq!((backoff(0, 0, 1), backoff(Millis::MAX, Millis::MAX, 9)), (1, Millis::MAX));
    }
}
