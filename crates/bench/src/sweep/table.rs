//! The sweep's table, in Markdown.

use super::section::Row;
use crate::report::{ResultsView, or_absent};

#[derive(Default)]
pub struct Table {
    /// Each row's name and ratio.
    ratios: Vec<(String, f64)>,
    pipelined_ratios: Vec<f64>,
}

impl Table {
    pub const HEADER: &str = "| Row | Load | latchdb | Redis | Valkey | Ratio | CPU µs/unit |\n\
                              |---|---|---|---|---|---|---|";

    /// Records the row's ratio, and returns the table row.
    pub fn add_row(&mut self, row: &Row, results: &ResultsView) -> String {
        let ratio = results.compute_ratio();
        self.ratios.extend(ratio.map(|ratio| (row.name.clone(), ratio)));
        self.pipelined_ratios.extend(ratio.filter(|_| row.load.depth > 1));
        let ratio = or_absent(ratio.map(|ratio| match ratio {
            ..1.0 => format!("**{ratio:.2}x**"),
            _ => format!("{ratio:.2}x"),
        }));
        let (rates, cpu) = (results.format_primary_metrics().join(" | "), results.format_cpu_us());
        format!("| `{}` | {} | {rates} | {ratio} | {cpu} |", row.name, row.load)
    }

    pub fn format_summary(mut self) -> String {
        let mut summary = String::new();
        if let count @ 1.. = self.pipelined_ratios.len() {
            let logs = self.pipelined_ratios.iter().map(|ratio| ratio.ln());
            let mean = (logs.sum::<f64>() / count as f64).exp();
            summary += &format!("Geometric mean of the {count} pipelined rows: **{mean:.2}x**.\n");
        }
        if let count @ 1.. = self.ratios.len() {
            self.ratios.sort_by(|a, b| a.1.total_cmp(&b.1));
            let slower_count = self.ratios.partition_point(|(_, ratio)| *ratio < 1.0);
            let lowest = self.ratios.iter().take(slower_count.max(5));
            let lowest: Vec<_> =
                lowest.map(|(name, ratio)| format!("`{name}` {ratio:.2}x")).collect();
            summary +=
                &format!("Slower than the faster baseline: {slower_count} of {count} rows.\n");
            summary += &format!("Lowest: {}.\n", lowest.join(", "));
        }
        summary
    }
}
