//! Commands on streams.

mod claim;
mod entries;
mod groups;
mod ids;
mod info;
mod read;
mod replies;

use super::prelude::*;

pub fn commands() -> Vec<CommandSpec> {
    let modules =
        [entries::commands, read::commands, groups::commands, claim::commands, info::commands];
    modules.into_iter().flat_map(|specs| specs()).collect()
}

fn now_unix_ms(cx: &Context) -> i64 {
    cx.store.clock.to_unix_ms(cx.store.clock.now())
}

/// Converts a count in which zero or less means unlimited.
fn count_or_all(count: i64) -> usize {
    if count > 0 { count as usize } else { usize::MAX }
}
