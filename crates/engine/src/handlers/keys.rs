//! Commands on keys of any type.

use super::databases::parse_index;
use super::prelude::*;

const SAME_KEY: Error = Error::new("ERR source and destination objects are the same");

pub fn commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new("DEL key [key ...]", -2, del)
            .flags(WRITE)
            .writes(KeySpec::ALL)
            .summary("Deletes keys."),
        CommandSpec::new("UNLINK key [key ...]", -2, del)
            .flags(WRITE | FAST)
            .writes(KeySpec::ALL)
            .summary("Deletes keys, as DEL does."),
        CommandSpec::new("EXISTS key [key ...]", -2, exists)
            .flags(READONLY | FAST)
            .inspects(KeySpec::ALL)
            .summary("Counts the keys that exist."),
        CommandSpec::new("TOUCH key [key ...]", -2, touch)
            .flags(READONLY | FAST)
            .inspects(KeySpec::ALL)
            .summary("Resets the idle time of keys, and counts those that exist."),
        CommandSpec::new("TYPE key", 2, type_of)
            .flags(READONLY | FAST)
            .inspects(KeySpec::FIRST)
            .summary("Returns the type of a key's value."),
        CommandSpec::new("RENAME key newkey", 3, rename)
            .flags(WRITE)
            .updates(KeySpec::FIRST)
            .writes(KeySpec::SECOND)
            .summary("Renames a key, replacing any that has the new name."),
        CommandSpec::new("RENAMENX key newkey", 3, renamenx)
            .flags(WRITE | FAST)
            .updates(KeySpec::FIRST)
            .writes(KeySpec::SECOND)
            .summary("Renames a key unless the new name exists."),
        CommandSpec::new("MOVE key db", 3, move_key)
            .flags(WRITE | FAST)
            .updates(KeySpec::FIRST)
            .summary("Moves a key to another database, unless it exists there."),
        CommandSpec::new("COPY source destination [DB destination-db] [REPLACE]", -3, copy)
            .flags(WRITE | DENYOOM)
            .reads(KeySpec::FIRST)
            .writes(KeySpec::SECOND)
            .summary("Copies a key's value and expiry time."),
    ]
}

fn del(cx: &mut Context, args: &mut Args) -> Result {
    cx.reply.count(args.take_rest().iter().filter(|name| cx.store.open_key(name).delete()).count());
    Ok(())
}

fn exists(cx: &mut Context, args: &mut Args) -> Result {
    cx.reply
        .count(args.take_rest().iter().filter(|name| cx.store.inspect_key(name).is_some()).count());
    Ok(())
}

fn touch(cx: &mut Context, args: &mut Args) -> Result {
    // `TOUCH` updates the access time even under `CLIENT NO-TOUCH`.
    let updates_access_time = std::mem::replace(&mut cx.store.updates_access_time, true);
    cx.reply.count(args.take_rest().iter().filter(|name| cx.store.open_key(name).exists()).count());
    cx.store.updates_access_time = updates_access_time;
    Ok(())
}

fn type_of(cx: &mut Context, args: &mut Args) -> Result {
    cx.reply.status(cx.store.inspect_key(args.next_key()?).map_or("none", EntryExt::type_name));
    Ok(())
}

fn rename(cx: &mut Context, args: &mut Args) -> Result {
    rename_key(cx, args, true)?;
    cx.reply.ok();
    Ok(())
}

fn renamenx(cx: &mut Context, args: &mut Args) -> Result {
    let renamed = rename_key(cx, args, false)?;
    cx.reply.flag(renamed);
    Ok(())
}

fn rename_key(cx: &mut Context, args: &mut Args, replace: bool) -> Result<bool> {
    let (db, from, to) = (cx.store.selected_db(), args.next_key()?, args.next_key()?);
    if !cx.store.open_key(from).exists() {
        return Err(Error::NO_SUCH_KEY);
    }
    if from == to || cx.store.open_key(to).exists() && !replace {
        return Ok(false);
    }
    cx.store.open_key(from).rename(db, to);
    cx.store.notify(db, Events::GENERIC, "rename_from", from);
    cx.store.notify(db, Events::GENERIC, "rename_to", to);
    Ok(true)
}

fn move_key(cx: &mut Context, args: &mut Args) -> Result {
    let (name, from_db, to_db) =
        (args.next_key()?, cx.store.selected_db(), parse_index(args.next_bytes()?)?);
    if from_db == to_db {
        return Err(SAME_KEY);
    }
    let moves = cx.store.open_key(name).exists() && !cx.store.open_key_in(to_db, name).exists();
    if moves {
        cx.store.open_key(name).rename(to_db, name);
        cx.store.notify(from_db, Events::GENERIC, "move_from", name);
        cx.store.notify(to_db, Events::GENERIC, "move_to", name);
    }
    cx.reply.flag(moves);
    Ok(())
}

fn copy(cx: &mut Context, args: &mut Args) -> Result {
    let (from, to) = (args.next_key()?, args.next_key()?);
    let (mut to_db, mut replace) = (cx.store.selected_db(), false);
    while let Some(option) = args.next_keyword() {
        match &*option {
            b"DB" => to_db = parse_index(args.next_bytes()?)?,
            b"REPLACE" => replace = true,
            _ => return Err(Error::SYNTAX),
        }
    }
    if (cx.store.selected_db(), from) == (to_db, to) {
        return Err(SAME_KEY);
    }
    let copies =
        cx.store.open_key(from).exists() && (!cx.store.open_key_in(to_db, to).exists() || replace);
    if copies {
        cx.store.open_key(from).copy(to_db, to);
        cx.store.notify(to_db, Events::GENERIC, "copy_to", to);
    }
    cx.reply.flag(copies);
    Ok(())
}
