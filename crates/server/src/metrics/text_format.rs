//! Prometheus's text exposition format.

use std::fmt::{Display, Write};

use latchdb_histogram::Histogram;

/// Every metric name gets the prefix `latchdb_`. A metric without samples is omitted.
#[derive(Default)]
pub struct MetricsWriter(String);

impl MetricsWriter {
    pub fn into_text(self) -> String {
        self.0
    }

    pub fn write_scalar(&mut self, name: &str, help: &str, value: impl Display) {
        self.write_header(name, help, infer_metric_type(name));
        self.write_sample(name, "", value);
    }

    pub fn write_labelled(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        samples: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) {
        for (index, (label_value, value)) in samples.into_iter().enumerate() {
            if index == 0 {
                self.write_header(name, help, infer_metric_type(name));
            }
            self.write_sample(name, &format!("{label}=\"{label_value}\""), value);
        }
    }

    /// Each histogram comes with its formatted labels, which may be empty.
    pub fn write_histograms<'a>(
        &mut self,
        name: &str,
        help: &str,
        histograms: impl IntoIterator<Item = (String, &'a Histogram)>,
    ) {
        let to_seconds = |us: u64| us as f64 / 1e6;
        for (index, (label, histogram)) in histograms.into_iter().enumerate() {
            if index == 0 {
                self.write_header(name, help, "histogram");
            }
            let comma = if label.is_empty() { "" } else { "," };
            let buckets =
                histogram.iter_cumulative().map(|(us, count)| (to_seconds(us).to_string(), count));
            for (bound, count) in buckets.chain([("+Inf".into(), histogram.count())]) {
                let labels = format!("{label}{comma}le=\"{bound}\"");
                self.write_sample(&format!("{name}_bucket"), &labels, count);
            }
            self.write_sample(&format!("{name}_sum"), &label, to_seconds(histogram.sum_us()));
            self.write_sample(&format!("{name}_count"), &label, histogram.count());
        }
    }

    fn write_header(&mut self, name: &str, help: &str, metric_type: &str) {
        _ = writeln!(self.0, "# HELP latchdb_{name} {help}\n# TYPE latchdb_{name} {metric_type}");
    }

    fn write_sample(&mut self, name: &str, labels: &str, value: impl Display) {
        _ = match labels {
            "" => writeln!(self.0, "latchdb_{name} {value}"),
            _ => writeln!(self.0, "latchdb_{name}{{{labels}}} {value}"),
        };
    }
}

/// By Prometheus's convention, the name of a counter ends in `_total`.
fn infer_metric_type(name: &str) -> &'static str {
    if name.ends_with("_total") { "counter" } else { "gauge" }
}
