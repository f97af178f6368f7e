//! Interactive input.

use std::{
    io::{self, IsTerminal, Write},
    sync::LazyLock,
};

use tokio::sync::{Mutex, mpsc};

use super::escape::escape_text;

pub fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Prints `prompt` and reads one line from stdin. Returns `None` at the end of input.
pub async fn prompt_for_line(prompt: &str) -> Option<String> {
    // A blocking read cannot be cancelled, so all prompts share one reader thread.
    static STDIN_LINES: LazyLock<Mutex<mpsc::UnboundedReceiver<String>>> = LazyLock::new(|| {
        let (sender, receiver) = mpsc::unbounded_channel();
        std::thread::spawn(move || {
            io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Mutex::new(receiver)
    });
    let mut lines = STDIN_LINES.lock().await;
    // Input that was typed before the prompt was printed must not answer it.
    while lines.try_recv().is_ok() {}
    let _ = write!(io::stderr(), "{} ", escape_text(prompt));
    lines.recv().await.map(|line| line.trim().to_owned())
}
