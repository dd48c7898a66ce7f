//! Widgets that the graphs and tables share.

use ratatui::prelude::*;
use ratatui::widgets::{Block, BorderType, Padding};

/// Joins as many complete `parts` as fit in `width`. A truncated number would be misread.
pub fn join_fitting<'a>(parts: impl IntoIterator<Item: Into<Line<'a>>>, width: u16) -> Line<'a> {
    let mut line = Line::default();
    for part in parts.into_iter().map(Into::into) {
        if line.width() + 1 + part.width() > width.into() {
            break;
        }
        line.spans.extend([" ".into()].into_iter().chain(part.spans).chain([" ".into()]));
    }
    line
}

pub fn build_panel<'a>(title: impl IntoIterator<Item = Span<'a>>, area: Rect) -> Block<'a> {
    Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(Color::DarkGray)
        .title(join_fitting(title, area.width.saturating_sub(2)).fg(Color::Reset))
        .padding(Padding::horizontal(1))
}
