//! `latchdb top`.

mod format;
mod graphs;
mod history;
mod sample;
mod screen;
mod tables;
mod widgets;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, KeyCode, KeyEvent, KeyModifiers};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::connect;
use crate::text::escape_unprintable;
use history::History;
use sample::{Sample, Sampler};

#[derive(clap::Args)]
pub struct Flags {
    /// The time between updates, from 100ms to 1h
    #[arg(long, default_value = "1s", value_name = "DURATION", value_parser = parse_interval)]
    interval: Duration,
    /// Print one frame as plain text. This is the default without a terminal
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    server: connect::Options,
}

fn parse_interval(text: &str) -> Result<Duration, String> {
    let interval = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let is_in_range = (Duration::from_millis(100)..=Duration::from_secs(3600)).contains(&interval);
    is_in_range.then_some(interval).ok_or("the interval must be from 100ms to 1h".into())
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Server(#[from] connect::Error),
    #[error("the server at {0} is not latchdb, or is too old for this command")]
    UnsupportedServer(String),
    #[error("cannot write the screen: {0}")]
    Terminal(#[from] io::Error),
}

enum UiEvent {
    Sample(Box<Sample>),
    SampleError(String),
    Resized,
    Quit,
}

pub fn run(flags: Flags) -> ExitCode {
    let (status, error) = match monitor_server(flags) {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Error::Terminal(error)) if error.kind() == io::ErrorKind::BrokenPipe => {
            return ExitCode::SUCCESS;
        }
        Err(Error::Server(error)) => (error.exit_status(), error.to_string()),
        Err(error) => (1, error.to_string()),
    };
    _ = writeln!(io::stderr(), "latchdb: {}", escape_unprintable(&error));
    status.into()
}

fn monitor_server(Flags { interval, once, server }: Flags) -> Result<(), Error> {
    let mut sampler = Sampler::new(server);
    let mut history = History::new(sampler.take_sample()?, interval);
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    if once || is_dumb || !io::stdout().is_terminal() {
        thread::sleep(interval);
        history.add(sampler.take_sample()?);
        return Ok(io::stdout().write_all(screen::render_text(&history).as_bytes())?);
    }
    let result =
        ratatui::try_init().and_then(|terminal| run_ui(terminal, history, sampler, interval));
    Ok(result.and(ratatui::try_restore())?)
}

/// Sampling, keyboard input and signals each have a thread, so a hung server cannot block `q`.
fn run_ui(
    mut terminal: DefaultTerminal,
    mut history: History,
    sampler: Sampler,
    interval: Duration,
) -> io::Result<()> {
    let (sender, events) = mpsc::channel();
    let (key_sender, sample_sender) = (sender.clone(), sender.clone());
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    thread::spawn(move || read_keys(&key_sender));
    thread::spawn(move || take_samples(sampler, interval, &sample_sender));
    thread::spawn(move || signals.forever().try_for_each(|_| sender.send(UiEvent::Quit)));
    loop {
        terminal.draw(|frame| screen::draw_screen(&history, frame.area(), frame.buffer_mut()))?;
        match events.recv_timeout(interval * 2) {
            Ok(UiEvent::Sample(sample)) => history.add(*sample),
            Ok(UiEvent::SampleError(cause)) => history.error = Some(cause),
            Ok(UiEvent::Resized) => {}
            Ok(UiEvent::Quit) => return Ok(()),
            Err(_) => _ = history.error.get_or_insert("waiting for a reply".into()),
        }
    }
}

fn take_samples(mut sampler: Sampler, interval: Duration, events: &Sender<UiEvent>) {
    let mut sample_duration = Duration::ZERO;
    loop {
        thread::sleep(interval.saturating_sub(sample_duration));
        let started_at = Instant::now();
        let event = match sampler.take_sample() {
            Ok(sample) => UiEvent::Sample(Box::new(sample)),
            Err(error) => UiEvent::SampleError(error.to_string()),
        };
        sample_duration = started_at.elapsed().min(interval / 2);
        if events.send(event).is_err() {
            return;
        }
    }
}

fn read_keys(events: &Sender<UiEvent>) {
    loop {
        match event::read() {
            Ok(event::Event::Resize(..)) => _ = events.send(UiEvent::Resized),
            Ok(event::Event::Key(key)) if is_quit_key(key) => break,
            Ok(_) => {}
            Err(_) => break,
        }
    }
    _ = events.send(UiEvent::Quit);
}

fn is_quit_key(key: KeyEvent) -> bool {
    matches!(key.code, KeyCode::Char('q' | 'Q') | KeyCode::Esc)
        || key.code == KeyCode::Char('c') && key.modifiers == KeyModifiers::CONTROL
}
