//! The panels that show tables.

use latchdb_engine::stats::{NodeInfo, NodeRole};
use ratatui::prelude::*;
use ratatui::widgets::{Paragraph, Row, Table, Wrap};

use super::format::{format_age, format_count, format_latency, format_name, format_rate};
use super::history::History;
use super::sample::Listing;
use super::widgets::build_panel;
use crate::text::escape_unprintable;

const COLUMN_GAP: u16 = 2;
/// Other columns are dropped to keep a name column at least this wide.
const MIN_NAME_WIDTH: u16 = 12;

#[derive(Clone, Copy, PartialEq)]
enum Width {
    /// An equal share of the remaining width, for user data.
    Name,
    Text(u16),
    Number(u16),
}

/// A header, a width and a rank. A narrow panel drops the columns of the highest rank first.
type Column = (&'static str, Width, u8);

struct Entry {
    cells: Vec<Vec<u8>>,
    style: Style,
}

macro_rules! entry {
    ($style:expr; $($cell:expr),*) => {
        Entry { cells: vec![$($cell.into()),*], style: $style }
    };
}

pub fn draw_locks(history: &History, area: Rect, buffer: &mut Buffer) {
    let locks = &history.latest.stats.locks;
    let grant_rate = history.get_rate(|snapshot| snapshot.locks.lock_acquisitions);
    let mut title = vec![
        "Locks".bold(),
        format!("{} held", format_count(locks.locks_held + locks.lock_keys_held)).into(),
        format!("{} waiting", format_count(locks.lock_waiters)).into(),
        format!("{} grants/s", format_rate(grant_rate)).into(),
    ];
    let waited_us = history.get_quantile_us(|snapshot| &snapshot.histogram_lock_wait, 0.99);
    title.extend(waited_us.map(|us| format!("wait p99 {}", format_latency(Some(us))).into()));
    let columns = [
        ("NAME", Width::Name, 0),
        ("OWNER", Width::Name, 1),
        ("MODE", Width::Text(9), 4),
        ("HOLDERS", Width::Number(7), 5),
        ("AGE", Width::Number(7), 0),
        ("LEFT", Width::Number(7), 3),
        ("RENEWALS", Width::Number(8), 2),
        ("QUEUE", Width::Number(5), 0),
    ];
    let entries = build_entries(&history.latest.locks, "No lock is held.", |lock| {
        entry!(
            if lock.waiters > 0 { Style::new().yellow() } else { Style::new() };
            &*lock.name, &*lock.owner, &*lock.mode, format_count(lock.holders), format_age(lock.held),
            lock.left.map_or("never".into(), format_age), format_count(lock.renewals), format_count(lock.waiters)
        )
    });
    draw_table(title, &columns, entries, area, buffer);
}

pub fn draw_conflicts(history: &History, area: Rect, buffer: &mut Buffer) {
    let total = format!(
        "{}/s",
        format_rate(history.get_rate(|snapshot| snapshot.stats.tx_watch_conflicts))
    );
    let columns = [
        ("KEY", Width::Name, 0),
        ("DB", Width::Number(2), 2),
        ("NOW/S", Width::Number(5), 0),
        ("TOTAL", Width::Number(5), 1),
    ];
    let ranked = history.latest.conflicts.as_ref().map_err(String::clone).map(|keys| {
        let mut keys: Vec<_> =
            keys.iter().map(|conflict| (conflict, history.get_conflict_rate(conflict))).collect();
        keys.sort_by(|a, b| b.1.unwrap_or(0.0).total_cmp(&a.1.unwrap_or(0.0)));
        keys
    });
    let entries = build_entries(
        &ranked,
        "No EXEC has failed for a watched key.",
        |&(conflict, current_rate)| {
            entry!(
                if current_rate == Some(0.0) { Style::new().dim() } else { Style::new() };
                &*conflict.key, conflict.db.to_string(), format_rate(current_rate), format_count(conflict.count)
            )
        },
    );
    draw_table(["WATCH conflicts".bold(), total.into()], &columns, entries, area, buffer);
}

pub fn draw_commands(history: &History, area: Rect, buffer: &mut Buffer) {
    let snapshot = &history.latest.stats;
    let slow_count = snapshot.stats.slowlog_commands_count;
    let slow = (slow_count > 0).then(|| format!("{} slow", format_count(slow_count)).into());
    let columns =
        [("NAME", Width::Name, 0), ("NOW/S", Width::Number(5), 0), ("MEAN", Width::Number(6), 1)];
    let mut busiest: Vec<_> = (snapshot.commands.iter())
        .filter_map(|(name, _)| {
            Some((name, history.get_call_rate(name).filter(|&rate| rate > 0.0)?))
        })
        .collect();
    busiest.sort_by(|a, b| b.1.total_cmp(&a.1));
    let entries = build_entries(&Ok(busiest), "", |&(name, current_rate)| {
        let mean_us = history.get_mean_duration_us(name);
        entry!(Style::new(); name.replace('|', " "), format_rate(Some(current_rate)), format_latency(mean_us))
    });
    draw_table(std::iter::once("Commands".bold()).chain(slow), &columns, entries, area, buffer);
}

pub fn draw_group(history: &History, area: Rect, buffer: &mut Buffer) {
    let Some(group) = &history.latest.stats.group else { return };
    let title = [
        "Group".bold(),
        format!("term {}", group.group_term).into(),
        format!("commit {}", format_count(group.group_commit_index)).into(),
    ];
    let columns = [
        ("ID", Width::Text(2), 0),
        ("ADDRESS", Width::Name, 2),
        ("ROLE", Width::Text(9), 0),
        ("LAG", Width::Number(5), 1),
    ];
    let entries =
        build_entries(&Ok(Vec::from_iter(&group.nodes)), "No node is known.", |(id, node)| {
            let (role, style) = match node {
                NodeInfo { loading: true, .. } => ("loading".into(), Style::new().yellow()),
                NodeInfo { up: false, .. } => ("down".into(), Style::new().red()),
                NodeInfo { role: NodeRole::Leader, .. } => {
                    (node.role.to_string(), Style::new().green())
                }
                _ => (node.role.to_string(), Style::new()),
            };
            entry!(style; id.to_string(), &*node.address, role, format_count(node.lag))
        });
    draw_table(title, &columns, entries, area, buffer);
}

/// Converts `list` to table entries, or to the message that replaces them.
fn build_entries<T>(
    list: &Listing<T>,
    empty_message: &str,
    entry: impl Fn(&T) -> Entry,
) -> Listing<Entry> {
    match list {
        Ok(items) if items.is_empty() => Err(empty_message.into()),
        Ok(items) => Ok(items.iter().map(entry).collect()),
        Err(message) => Err(escape_unprintable(message)),
    }
}

fn draw_table(
    title: impl IntoIterator<Item = Span<'static>>,
    columns: &[Column],
    entries: Listing<Entry>,
    area: Rect,
    buffer: &mut Buffer,
) {
    let block = build_panel(title, area);
    let entries = match entries {
        Ok(entries) => entries,
        Err(message) => {
            return Paragraph::new(message.dim())
                .wrap(Wrap::default())
                .block(block)
                .render(area, buffer);
        }
    };
    let visible_columns = fit_columns(columns, block.inner(area).width);
    let row = |cell: &dyn Fn(usize) -> Vec<u8>| {
        Row::new(visible_columns.iter().map(|&(index, width)| {
            let line = Line::from(format_name(&cell(index), width));
            if matches!(columns[index].1, Width::Number(_)) { line.right_aligned() } else { line }
        }))
    };
    let visible = entries.iter().take(area.height.into());
    let rows = visible.map(|entry| row(&|index| entry.cells[index].clone()).style(entry.style));
    let table = Table::new(rows, visible_columns.iter().map(|&(_, width)| width))
        .header(row(&|index| columns[index].0.into()).dim())
        .column_spacing(COLUMN_GAP)
        .block(block);
    Widget::render(table, area, buffer);
}

/// Returns the index and width of each column that fits in `available_width`.
fn fit_columns(columns: &[Column], available_width: u16) -> Vec<(usize, u16)> {
    let min_width = |column: &Column| match column.1 {
        Width::Name => MIN_NAME_WIDTH,
        Width::Text(width) | Width::Number(width) => width,
    };
    let columns_up_to =
        |rank| columns.iter().enumerate().filter(move |(_, column)| column.2 <= rank);
    let required_width = |rank| {
        columns_up_to(rank).map(|(_, column)| min_width(column) + COLUMN_GAP).sum::<u16>()
            - COLUMN_GAP
    };
    let rank = columns
        .iter()
        .map(|column| column.2)
        .filter(|&rank| required_width(rank) <= available_width)
        .max();
    let rank = rank.unwrap_or(0);
    let name_count =
        columns_up_to(rank).filter(|(_, column)| column.1 == Width::Name).count() as u16;
    let name_width = (available_width + name_count * MIN_NAME_WIDTH)
        .saturating_sub(required_width(rank))
        / name_count.max(1);
    let width =
        |column: &Column| if column.1 == Width::Name { name_width } else { min_width(column) };
    columns_up_to(rank).map(|(index, column)| (index, width(column))).collect()
}
