//! The screen layout.

use std::time::Duration;

use latchdb_engine::stats::Status;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::prelude::*;

use super::format::{format_age, format_bytes, format_count, format_latency, format_rate};
use super::graphs::{LATENCY, THROUGHPUT};
use super::history::History;
use super::tables;
use super::widgets::join_fitting;
use crate::text::escape_unprintable;

/// The minimum width of a panel that is beside another.
const MIN_PANEL_WIDTH: u16 = 38;
const MIN_HEIGHT_FOR_LOWER_PANELS: u16 = 14;

type Panel = fn(&History, Rect, &mut Buffer);

pub fn draw_screen(history: &History, area: Rect, buffer: &mut Buffer) {
    let is_wide = area.width >= 2 * MIN_PANEL_WIDTH;
    let graphs = match area.height {
        22.. if is_wide => GraphLayout::SideBySide((area.height * 3 / 10).clamp(7, 15)),
        32.. => GraphLayout::Stacked(area.height / 5),
        _ => GraphLayout::LegendsOnly,
    };
    draw_with_layout(graphs, history, area, buffer);
}

/// The arrangement of the two graphs, and the height of each.
enum GraphLayout {
    SideBySide(u16),
    Stacked(u16),
    LegendsOnly,
}

fn draw_with_layout(graphs: GraphLayout, history: &History, area: Rect, buffer: &mut Buffer) {
    let (direction, graphs_height) = match graphs {
        GraphLayout::SideBySide(height) => (Direction::Horizontal, height),
        GraphLayout::Stacked(height) => (Direction::Vertical, 2 * height),
        GraphLayout::LegendsOnly => (Direction::Vertical, 2),
    };
    let [heading_area, status_area, graph_area, lists] =
        area.layout(&Layout::vertical([Length(1), Length(1), Length(graphs_height), Fill(1)]));
    build_heading(history, area.width).render(heading_area, buffer);
    build_status_line(history, area.width).render(status_area, buffer);
    let halves = graph_area.layout::<2>(&Layout::new(direction, [Fill(1); 2]));
    for (graph, area) in [THROUGHPUT, LATENCY].iter().zip(halves) {
        match graphs {
            GraphLayout::LegendsOnly => {
                join_fitting(graph.build_legend(history), area.width).render(area, buffer)
            }
            _ => graph.draw(history, area, buffer),
        }
    }

    let has_lower = area.height >= MIN_HEIGHT_FOR_LOWER_PANELS;
    let lower_height = if has_lower { lists.height * 9 / 20 } else { 0 };
    let [locks, lower] = lists.layout(&Layout::vertical([Fill(1), Length(lower_height)]));
    tables::draw_locks(history, locks, buffer);
    let mut panels: Vec<Panel> = vec![tables::draw_conflicts, tables::draw_commands];
    if history.latest.stats.group.is_some() {
        panels.insert(1, tables::draw_group);
    }
    panels.truncate((area.width / MIN_PANEL_WIDTH).max(1).into());
    let areas = Layout::horizontal(vec![Fill(1); panels.len()]).split(lower);
    panels.iter().zip(&*areas).for_each(|(draw_panel, &area)| draw_panel(history, area, buffer));
}

/// Renders one frame without color. It omits the graphs, which need more than one sample.
pub fn render_text(history: &History) -> String {
    let mut buffer = Buffer::empty(Rect::new(0, 0, 3 * MIN_PANEL_WIDTH, 28));
    draw_with_layout(GraphLayout::LegendsOnly, history, buffer.area, &mut buffer);
    let line = |cells: &[ratatui::buffer::Cell]| {
        let (mut line, mut index) = (String::new(), 0);
        while let Some(cell) = cells.get(index) {
            line += cell.symbol();
            index += Span::raw(cell.symbol()).width().max(1);
        }
        format!("{}\n", line.trim_end())
    };
    buffer.content.chunks(buffer.area.width.into()).map(line).collect()
}

fn build_heading(history: &History, width: u16) -> Line<'static> {
    let snapshot = &history.latest.stats;
    let uptime = Duration::from_secs(snapshot.process.uptime_in_seconds.max(1));
    let version = escape_unprintable(&snapshot.server.latchdb_version);
    let mut parts = vec![
        format!("latchdb {version}").bold(),
        escape_unprintable(&history.latest.address).into(),
        format!("up {}", format_age(uptime)).into(),
    ];
    if let Some(group) = &snapshot.group {
        parts.push(format!("led by node {}", group.group_leader_id).into());
    }
    if let count @ 1.. = snapshot.stats.tx_reservations_pending {
        let age = format_age(Duration::from_millis(snapshot.stats.tx_oldest_pending_age_ms));
        parts.push(format!("pending reservations {}, oldest {age}", format_count(count)).into());
    }
    if snapshot.persistence.aof_last_write_status == Status::Err {
        parts.insert(0, " DISK FULL ".white().on_red().bold());
    }
    join_fitting(parts, width)
}

fn build_status_line(history: &History, width: u16) -> Line<'static> {
    if let Some(cause) = &history.error {
        let notice = format!(" No reply for {} ", format_age(history.latest.taken_at.elapsed()));
        return Line::from_iter([
            notice.white().on_red().bold(),
            " ".into(),
            escape_unprintable(cause).red(),
        ]);
    }
    let snapshot = &history.latest.stats;
    let key_count = snapshot.databases.iter().map(|(_, database)| database.keys).sum();
    let mut memory = format_bytes(snapshot.memory.used_memory);
    if let limit @ 1.. = snapshot.memory.maxmemory {
        memory += &format!(" of {}", format_bytes(limit));
    }
    let sync_p99_us = history.get_quantile_us(|snapshot| &snapshot.latency.histogram_sync, 0.99);
    let rollback_rate = history.get_rate(|snapshot| snapshot.stats.tx_rollbacks);
    let error_rate = history.get_rate(|snapshot| snapshot.stats.total_error_replies);
    let fields = [
        ("clients", format_count(snapshot.clients.connected_clients)),
        ("keys", format_count(key_count)),
        ("memory", memory),
        ("sync p99", format_latency(sync_p99_us)),
        ("rollbacks/s", format_rate(rollback_rate)),
        ("errors/s", format_rate(error_rate)),
    ];
    join_fitting(fields.map(|(name, value)| format!("{name} ").dim() + Span::raw(value)), width)
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use latchdb_engine::stats::StatsSnapshot;

    use super::super::sample::{Conflict, Lock, Sample};
    use super::*;

    fn build_sample(run: &str, commands: u64, second: u64, start: Instant) -> Sample {
        let info = format!(
            "run_id:{run}\ntotal_commands_processed:{commands}\nhistogram_reply:usec=1,100={commands}\n\
             group_role:leader\ngroup_term:7\ngroup_node_id:1\n\
             group_node_1:address=a:1,role=leader,up=1,lag=0\n\
             group_node_2:address=b:1,role=follower,up=0,lag=1500\n"
        );
        let lock = Lock {
            name: "在庫\x1b[2J".repeat(50).into(),
            mode: "exclusive".into(),
            owner: vec![0xff],
            held: Duration::from_millis(u64::MAX),
            left: None,
            renewals: u64::MAX,
            holders: 1,
            waiters: 3,
        };
        Sample {
            taken_at: start + Duration::from_secs(second),
            address: "a:1".into(),
            stats: StatsSnapshot::parse(&info),
            locks: Ok(vec![lock]),
            conflicts: Ok(vec![Conflict { key: b"stock".into(), db: 0, count: commands / 10 }]),
        }
    }

    fn build_history(samples: &[(&str, u64)]) -> History {
        let start = Instant::now();
        let mut samples = samples
            .iter()
            .zip(0..)
            .map(|(&(run, commands), index)| build_sample(run, commands, index, start));
        let mut history = History::new(samples.next().unwrap(), Duration::from_secs(1));
        samples.for_each(|sample| history.add(sample));
        history
    }

    #[test]
    fn shows_rates_and_group_status() {
        let text = render_text(&build_history(&[("a", 1000), ("a", 3500)]));
        let normalized = text.split_whitespace().collect::<Vec<_>>().join(" ");
        for expected in
            ["commands 2.5k", "p50 75µs", "stock 0 250 350", "term 7", "2 b:1 down 1.5k"]
        {
            assert!(normalized.contains(expected), "no {expected} in\n{text}");
        }
    }

    #[test]
    fn rate_is_unknown_after_server_change_or_counter_reset() {
        let history = build_history(&[("a", 10), ("a", 30), ("b", 900), ("b", 905), ("b", 2)]);
        let rates: Vec<_> = history.points.iter().map(|point| point.commands).collect();
        assert_eq!(rates, [Some(20.0), None, Some(5.0), None]);
    }

    #[test]
    fn no_terminal_size_renders_control_characters() {
        let history = build_history(&[("a", 10), ("a", 30), ("a", 90)]);
        for width in [0, 1, 2, 3, 5, 9, 20, 37, 38, 75, 76, 80, 114, 400] {
            for height in (0..16).chain([21, 22, 24, 32, 200]) {
                let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
                draw_screen(&history, buffer.area, &mut buffer);
                assert!(
                    !buffer.content.iter().any(|cell| cell.symbol().contains(char::is_control))
                );
            }
        }
    }
}
