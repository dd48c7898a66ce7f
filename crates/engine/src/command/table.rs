//! Lookup of commands by name.

use std::sync::LazyLock;

use super::CommandSpec;

const SLOT_COUNT: usize = 1024;

struct Table {
    commands: Vec<CommandSpec>,
    /// An open-addressing table of (name fingerprint, index in `commands` plus one). 0 is empty.
    slots: [(u64, usize); SLOT_COUNT],
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let mut table =
        Table { commands: crate::handlers::all_commands(), slots: [(0, 0); SLOT_COUNT] };
    table.commands.sort_by(|a, b| a.name.cmp(&b.name));
    let mut next_id = 0;
    for (index, command) in table.commands.iter_mut().enumerate() {
        command.assign_ids(&mut next_id);
        let fingerprint = compute_fingerprint(command.name.as_bytes());
        let free_slot =
            probe_slots(fingerprint).find(|&slot| table.slots[slot].1 == 0).expect("a free slot");
        table.slots[free_slot] = (fingerprint, index + 1);
    }
    table
});

/// Uniquely identifies a name of up to seven bytes, ignoring case.
#[inline]
fn compute_fingerprint(name: &[u8]) -> u64 {
    let fold =
        |fingerprint: u64, byte: &u8| fingerprint << 8 | u64::from(byte.to_ascii_lowercase());
    name.iter().take(7).fold(name.len() as u64, fold)
}

#[inline]
fn probe_slots(fingerprint: u64) -> impl Iterator<Item = usize> {
    let first = (fingerprint.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 54) as usize;
    (first..).map(|slot| slot % SLOT_COUNT)
}

/// The top-level commands, sorted by name.
pub fn top_level_commands() -> &'static [CommandSpec] {
    &TABLE.commands
}

/// Every command and subcommand, in order of [`CommandSpec::id`].
pub fn all_commands() -> impl Iterator<Item = &'static CommandSpec> {
    top_level_commands()
        .iter()
        .flat_map(|command| std::iter::once(command).chain(&command.subcommands))
}

#[inline]
pub fn find_command(name: &[u8]) -> Option<&'static CommandSpec> {
    let (table, fingerprint) = (&*TABLE, compute_fingerprint(name));
    for slot in probe_slots(fingerprint) {
        let (stored, index) = table.slots[slot];
        let command = &table.commands[index.checked_sub(1)?];
        if stored == fingerprint
            && (name.len() <= 7 || name.eq_ignore_ascii_case(command.name.as_bytes()))
        {
            return Some(command);
        }
    }
    None
}

/// The command whose full name is `name`: either `command` or `command|subcommand`.
pub fn find_by_full_name(name: &[u8]) -> Option<&'static CommandSpec> {
    match name.iter().position(|&byte| byte == b'|') {
        Some(index) => find_command(&name[..index])?.find_subcommand(&name[index + 1..]),
        None => find_command(name),
    }
}

/// The command or subcommand that a request invokes. `argv` must not be empty.
#[inline]
pub fn lookup_command(argv: &[&[u8]]) -> Option<&'static CommandSpec> {
    let command = find_command(argv[0])?;
    match argv.get(1) {
        Some(name) if !command.subcommands.is_empty() => command.find_subcommand(name),
        _ => Some(command),
    }
}
