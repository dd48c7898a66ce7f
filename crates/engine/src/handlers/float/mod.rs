//! `INCRBYFLOAT` and `HINCRBYFLOAT`, which add to a floating-point number stored as text.

mod extended;

use latchdb_collections::Hash;

use super::prelude::*;
pub use extended::Extended;

const NOT_FINITE: Error = Error::new("ERR increment would produce NaN or Infinity");

pub fn string_commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new("INCRBYFLOAT key increment", 3, incrbyfloat)
            .flags(WRITE | BULK_WRITE | DENYOOM | FAST | INCREMENTS)
            .updates(KeySpec::FIRST)
            .summary("Adds to a floating-point number."),
    ]
}

pub fn hash_commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new("HINCRBYFLOAT key field increment", 4, hincrbyfloat)
            .flags(WRITE | BULK_WRITE | DENYOOM | FAST)
            .updates(KeySpec::FIRST)
            .summary("Adds to the floating-point number in a field."),
    ]
}

fn parse_extended(text: &[u8]) -> Result<Extended> {
    Extended::parse(text).ok_or(Error::NOT_FLOAT)
}

fn incrbyfloat(cx: &mut Context, args: &mut Args) -> Result {
    let mut key = cx.store.open_key(args.next_key()?);
    let current = key.string()?.map_or(Ok(Extended::ZERO), parse_extended)?;
    let sum = current.add_to_string(parse_extended(args.next_bytes()?)?).ok_or(NOT_FINITE)?;
    key.set_string(sum.as_bytes(), key.expires_at());
    key.notify(Events::STRING, "incrbyfloat");
    cx.reply.bulk(sum);
    Ok(())
}

fn hincrbyfloat(cx: &mut Context, args: &mut Args) -> Result {
    let (key, field, increment) =
        (args.next_key()?, args.next_bytes()?, parse_extended(args.next_bytes()?)?);
    if !increment.is_finite() {
        return Err(Error::new("ERR value is NaN or Infinity"));
    }
    let mut hash = cx.store.edit_or_create::<Hash>(key)?;
    let current = hash.get(field).map_or(Some(Extended::ZERO), Extended::parse);
    let current = current.ok_or(Error::new("ERR hash value is not a float"))?;
    let sum = current.add_to_string(increment).ok_or(NOT_FINITE)?;
    hash.put(field, sum.as_bytes());
    hash.notify("hincrbyfloat");
    cx.reply.bulk(sum);
    Ok(())
}
