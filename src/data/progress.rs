//! Progress bars. They appear on standard error if it is a terminal, and are cleared on drop.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use latchdb_migrate::{Phase, Progress};

/// Shows one bar for the current phase of an import or an export.
#[derive(Default)]
pub struct PhaseBar(Option<ProgressBar>);

impl Progress for PhaseBar {
    fn begin_phase(&mut self, phase: Phase, total_bytes: Option<u64>) {
        let label = match phase {
            Phase::Reading => "Reading",
            Phase::Writing => "Writing",
        };
        // The previous bar must be cleared before the next is drawn.
        self.0 = None;
        self.0 = Some(create_byte_bar(label, total_bytes));
    }

    fn advance(&mut self, byte_count: u64) {
        if let Some(bar) = &self.0 {
            bar.inc(byte_count);
        }
    }
}

pub fn create_byte_bar(label: &'static str, total_bytes: Option<u64>) -> ProgressBar {
    match total_bytes {
        Some(total) => apply_style(
            ProgressBar::new(total),
            label,
            "{msg} {wide_bar} {bytes} of {total_bytes}, {eta} left",
        ),
        None => apply_style(ProgressBar::no_length(), label, "{msg} {spinner} {bytes}"),
    }
}

/// Creates an indicator for work whose progress is unknown.
pub fn create_spinner(label: &'static str) -> ProgressBar {
    apply_style(ProgressBar::no_length(), label, "{msg} {spinner} {elapsed}")
}

fn apply_style(bar: ProgressBar, label: &'static str, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    bar.with_style(style).with_message(label).with_finish(ProgressFinish::AndClear)
}
