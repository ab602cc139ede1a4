//! Gives each machine the log lines and the panics of its own processes.

use std::cell::RefCell;
use std::io::{self, Write};
use std::sync::{Arc, Once};

use parking_lot::Mutex;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::Writer;

use crate::turns::elapsed;

#[derive(Default)]
pub struct Output {
    pub text: Mutex<Vec<u8>>,
    /// The first panic, even if Berth caught it.
    pub panic: Mutex<Option<String>>,
}

thread_local! {
    static CURRENT: RefCell<Option<Arc<Output>>> = const { RefCell::new(None) };
}

/// Says whose turn it is.
pub fn direct_to(output: Option<Arc<Output>>) {
    CURRENT.set(output);
}

/// `BERTH_LOG_LEVEL` says how much is kept, as it does for the program.
pub fn capture() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let level = std::env::var("BERTH_LOG_LEVEL").unwrap_or("info".into());
        let lines = tracing_subscriber::fmt().with_env_filter(EnvFilter::new(format!("kube_client=off,{level}")));
        let time: fn(&mut Writer) -> std::fmt::Result = write_time;
        lines.with_ansi(false).with_target(false).with_timer(time).with_writer(|| ToCurrent).init();

        let print_backtrace = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if let Some(output) = CURRENT.with_borrow(Clone::clone) {
                output.panic.lock().get_or_insert_with(|| panic.to_string());
            }
            print_backtrace(panic);
        }));
    });
}

fn write_time(line: &mut Writer) -> std::fmt::Result {
    write!(line, "{:8.3}", elapsed().as_secs_f64())
}

struct ToCurrent;

impl Write for ToCurrent {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(output) = CURRENT.with_borrow(Clone::clone) {
            output.text.lock().extend_from_slice(bytes);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
