//! Graphs of throughput and latency over time.

use ratatui::prelude::*;
use ratatui::symbols::Marker;
use ratatui::widgets::{Axis, Chart, Dataset, GraphType};

use super::format::{format_latency, format_rate};
use super::history::{History, Point};
use super::widgets::build_panel;

struct Series {
    name: &'static str,
    color: Color,
    value: fn(&Point) -> Option<f64>,
}

pub struct Graph {
    title: &'static str,
    /// The first series is drawn on top.
    series: [Series; 2],
    format: fn(Option<f64>) -> String,
}

pub const THROUGHPUT: Graph = Graph {
    title: "Ops/s",
    series: [
        Series { name: "commands", color: Color::Cyan, value: |point| point.commands },
        Series { name: "commits", color: Color::Green, value: |point| point.commits },
    ],
    format: format_rate,
};

pub const LATENCY: Graph = Graph {
    title: "Latency",
    series: [
        Series { name: "p50", color: Color::Yellow, value: |point| point.median_us },
        Series { name: "p99", color: Color::Magenta, value: |point| point.p99_us },
    ],
    format: format_latency,
};

impl Graph {
    /// Returns the title and the latest values, each in the color of its series.
    pub fn build_legend(&self, history: &History) -> Vec<Span<'static>> {
        let format_entry = |series: &Series| {
            let value = (self.format)(history.points.back().and_then(series.value));
            format!("{} {value}", series.name).fg(series.color)
        };
        std::iter::once(self.title.bold()).chain(self.series.iter().map(format_entry)).collect()
    }

    pub fn draw(&self, history: &History, area: Rect, buffer: &mut Buffer) {
        let lines: Vec<_> = (self.series.iter().rev())
            .flat_map(|series| {
                series.build_lines(history).into_iter().map(|line| (series.color, line))
            })
            .collect();
        let max_value =
            lines.iter().flat_map(|(_, line)| line).map(|&(_, y)| y).fold(0.0, f64::max);
        let y_max = round_up(max_value);
        let datasets = lines.iter().map(|(color, line)| {
            let dataset = Dataset::default().marker(Marker::Braille).graph_type(GraphType::Line);
            dataset.fg(*color).data(line)
        });
        let labels =
            [0.0, y_max / 2.0, y_max].map(|y| format!("{:>6}", (self.format)(Some(y))).dim());
        let span = Line::from(format!(" last {} ", humantime::format_duration(history.span)))
            .right_aligned();
        Chart::new(datasets.collect())
            .block(build_panel(self.build_legend(history), area).title_bottom(span))
            .x_axis(Axis::default().bounds([-history.span.as_secs_f64(), 0.0]))
            .y_axis(Axis::default().bounds([0.0, y_max]).labels(labels).dark_gray())
            .render(area, buffer);
    }
}

impl Series {
    /// Returns the series as line segments, with x in seconds from now. Missing data splits them.
    fn build_lines(&self, history: &History) -> Vec<Vec<(f64, f64)>> {
        let mut lines = vec![Vec::new()];
        for point in history.points.iter().filter(|point| point.at.elapsed() < history.span) {
            let value = (self.value)(point);
            if value.is_none() || !point.is_connected {
                lines.push(Vec::new());
            }
            let line = lines.last_mut().expect("lines is never empty");
            line.extend(value.map(|value| (-point.at.elapsed().as_secs_f64(), value)));
        }
        lines
    }
}

/// Rounds up to an axis maximum whose half is also a round number.
fn round_up(value: f64) -> f64 {
    let power = 10_f64.powf(value.max(10.0).log10().floor());
    let mut candidates =
        [1.0, 1.2, 1.6, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0].into_iter().map(|mantissa| mantissa * power);
    candidates.find(|&y_max| y_max >= value).unwrap_or(10.0 * power)
}
