//! Everything that reaches the terminal. Results go to standard output; remarks and progress go to standard error.

mod escape;
mod table;
mod words;

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

pub use self::escape::escape;
pub use self::table::{Column, Table};
pub use self::words::{age, count, letters, span, time};
use crate::exit::Exit;

/// Standard output. No control character passes it unescaped.
pub struct Out {
    stdout: BufWriter<Stdout>,
    pub json: bool,
    /// The terminal's width, if this is one.
    pub width: Option<usize>,
}

impl Out {
    pub fn new(json: bool) -> Self {
        let width = console::Term::stdout().size_checked().map(|(_, columns)| columns.into());
        Self { stdout: BufWriter::new(io::stdout()), json, width }
    }

    pub fn line(&mut self, text: impl Display) -> Result<()> {
        written(writeln!(self.stdout, "{}", escape(&text.to_string())))
    }

    /// Keeps the line breaks of `text`.
    pub fn lines(&mut self, text: &str) -> Result<()> {
        text.lines().try_for_each(|line| self.line(line.replace('\t', "    ")))
    }

    pub fn json(&mut self, value: &impl Serialize) -> Result<()> {
        written(writeln!(self.stdout, "{}", json_line(value)?))
    }

    pub fn flush(&mut self) -> Result<()> {
        written(self.stdout.flush())
    }

    /// A remark that must follow what has been printed.
    pub fn remark(&mut self, text: impl Display) -> Result<()> {
        self.flush().map(|()| say(text))
    }
}

pub fn json_line(value: &impl Serialize) -> Result<String> {
    Ok(escape::in_json(serde_json::to_string(value)?))
}

fn written(result: io::Result<()>) -> Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => bail!(Exit::Closed),
        result => result.context("cannot write the output"),
    }
}

/// A line on standard error.
pub fn say(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", escape(&text.to_string()));
}

/// Asks before a write, unless `yes`.
pub fn confirm(question: &str, yes: bool) -> Result<()> {
    if yes {
        return Ok(());
    }
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        bail!(Exit::Usage(format!(
            "{question} No terminal can confirm that, so add --yes, or look first with --dry-run"
        )));
    }
    if !matches!(ask(&format!("{question} [y/N]"))?.to_ascii_lowercase().as_str(), "y" | "yes") {
        bail!(Exit::Usage("not confirmed, so nothing was written".into()));
    }
    Ok(())
}

/// The line that a person types.
pub fn ask(question: &str) -> Result<String> {
    let mut answer = String::new();
    write!(io::stderr(), "{} ", escape(question))?;
    io::stdin().read_line(&mut answer)?;
    Ok(answer.trim().into())
}

/// Who runs this process. Cron and containers often set no variable for that, and some give the user no name.
pub fn login_name() -> Option<String> {
    let variables =
        ["SUDO_USER", "USER", "USERNAME", "LOGNAME"].into_iter().filter_map(|name| std::env::var(name).ok());
    let mut names = variables.chain(std::iter::once_with(whoami::username).flatten());
    names.find(|name| !name.trim().is_empty()).or_else(user_id)
}

fn user_id() -> Option<String> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    Some(format!("uid {}", status.split_once("\nUid:")?.1.split_whitespace().next()?))
}

/// A bar that shows on a terminal only, and is gone when it is dropped.
pub fn progress(doing: &'static str, total: u64) -> ProgressBar {
    bar(ProgressBar::new(total), "{msg} {wide_bar} {human_pos}/{human_len}, {eta} left", doing)
}

/// Moves a bar in steps, since each move reads the clock.
pub fn advance(bar: &ProgressBar, position: u64) {
    const STEP: u64 = 100;
    if position >= bar.position() + STEP {
        bar.set_position(position);
    }
}

pub fn spinner(doing: &'static str) -> ProgressBar {
    bar(ProgressBar::no_length(), "{spinner} {msg}", doing)
}

fn bar(bar: ProgressBar, template: &str, doing: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are constants");
    let bar = bar.with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar
}
