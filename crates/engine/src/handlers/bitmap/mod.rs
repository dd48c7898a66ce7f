//! Strings as bit arrays. Bit 0 is the first byte's most significant bit; bits past the end are 0.

mod combine;
mod field;
mod search;

use super::prelude::*;

pub fn commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new("GETBIT key offset", 3, field::getbit)
            .flags(READONLY | FAST)
            .reads(KeySpec::FIRST)
            .summary("Returns a bit of a string."),
        CommandSpec::new("SETBIT key offset <0|1>", 4, field::setbit)
            .flags(WRITE | DENYOOM)
            .updates(KeySpec::FIRST)
            .summary("Sets or clears a bit, and returns its previous value."),
        CommandSpec::new(
            "BITFIELD key [<GET encoding offset|SET encoding offset value|\
             INCRBY encoding offset increment|OVERFLOW <WRAP|SAT|FAIL>> ...]",
            -2,
            field::bitfield,
        )
        .flags(WRITE | DENYOOM)
        .updates(KeySpec::FIRST)
        .narrowed_by(field::get_bitfield_access)
        .summary("Reads and changes integers of any width within a string."),
        CommandSpec::new(
            "BITFIELD_RO key [GET encoding offset [GET encoding offset ...]]",
            -2,
            field::bitfield,
        )
        .flags(READONLY | FAST)
        .reads(KeySpec::FIRST)
        .summary("Reads integers of any width within a string."),
        CommandSpec::new("BITCOUNT key [start end [BYTE|BIT]]", -2, search::bitcount)
            .flags(READONLY)
            .reads(KeySpec::FIRST)
            .summary("Counts the bits that are set."),
        CommandSpec::new("BITPOS key <0|1> [start [end [BYTE|BIT]]]", -3, search::bitpos)
            .flags(READONLY)
            .reads(KeySpec::FIRST)
            .summary("Finds the first bit that is set, or the first that is clear."),
        CommandSpec::new(
            "BITOP <AND|OR|XOR|NOT|DIFF|DIFF1|ANDOR|ONE> destkey key [key ...]",
            -4,
            combine::bitop,
        )
        .flags(WRITE | DENYOOM | BULK_WRITE)
        .writes(KeySpec::SECOND)
        .reads(KeySpec::range(3, -1))
        .summary("Combines strings bit by bit, and stores the result."),
    ]
}
