//! A queue for calls under a rate, in which urgent ones go first.

use tokio::sync::Mutex;

use super::Pace;

/// Both locks are fair. Only one ordinary caller at a time waits for `front`, so an urgent one is
/// never behind more than that.
pub struct Turns {
    ordinary: Mutex<()>,
    front: Mutex<Pace>,
}

impl Turns {
    pub fn new(pace: Pace) -> Self {
        Self { ordinary: Mutex::new(()), front: Mutex::new(pace) }
    }

    /// The queue stands still until `may_leave` ends, so that no burst builds up behind that.
    pub async fn take(&self, is_urgent: bool, may_leave: impl Future<Output = ()>) {
        let _place = if is_urgent { None } else { Some(self.ordinary.lock().await) };
        let mut pace = self.front.lock().await;
        tokio::time::sleep(pace.take_turn()).await;
        may_leave.await;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::future::{join_all, ready};

    use super::*;

    #[tokio::test]
    async fn an_urgent_call_overtakes_all_but_the_one_in_front() {
        let turns = Turns::new(Pace::new(Duration::from_millis(5), 0));
        let order = parking_lot::Mutex::new(Vec::new());
        let call = async |number| {
            turns.take(number == 5, ready(())).await;
            order.lock().push(number);
        };
        join_all((1..=5).map(call)).await;
        assert_eq!(*order.lock(), [1, 5, 2, 3, 4]);
    }
}
