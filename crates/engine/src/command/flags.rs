//! Command flags. The engine's control flow tests these, never a command's name.

/// Declares each flag, and a constant of the same name for command specifications to use.
macro_rules! flags {
    ($($(#[doc = $doc:literal])* $name:ident = $bit:literal;)*) => {
        bitflags::bitflags! {
            #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
            pub struct Flags: u32 {
                $($(#[doc = $doc])* const $name = 1 << $bit;)*
            }
        }
        $($(#[doc = $doc])* pub const $name: Flags = Flags::$name;)*
    };
}

flags! {
    /// May modify data.
    WRITE = 0;
    /// Reads data and modifies none.
    READONLY = 1;
    /// May increase memory use.
    DENYOOM = 2;
    /// Runs in constant or logarithmic time.
    FAST = 3;
    /// An administrative command, which `MONITOR` does not display.
    ADMIN = 4;
    /// In the ACL category `@dangerous`, as is every `ADMIN` command.
    DANGEROUS = 5;
    /// Rejected in scripts.
    NOSCRIPT = 6;
    /// Rejected inside `MULTI`.
    NO_MULTI = 7;
    /// Runs immediately inside `MULTI` instead of being queued.
    UNQUEUED = 8;
    /// May block the client.
    BLOCKING = 9;
    /// May log far more bytes than its request has, so it runs under a savepoint in case the disk
    /// is full.
    BULK_WRITE = 10;
    /// Modifies state that a rollback cannot restore, such as a setting or a subscription.
    NO_UNDO = 11;
    /// Modifies no data, but sends messages to other clients.
    PUBLISHES = 12;
    /// Makes the enclosing transaction all-or-nothing.
    ATOMIC = 13;
    /// Allowed without authentication, and regardless of ACL rules.
    NO_AUTH = 14;
    /// Opens a transaction: `MULTI`.
    STARTS_TRANSACTION = 15;
    /// Runs the queued commands: `EXEC`.
    EXECUTES_TRANSACTION = 16;
    /// Neither reads nor modifies data, so it may run while a script is busy.
    ALLOW_BUSY = 17;
    /// May run while a script is busy if it has the argument `NOSAVE`.
    ALLOW_BUSY_WITH_NOSAVE = 18;
    /// Stops the busy script. The handler runs only when there is none.
    KILLS_SCRIPT = 19;
    /// Allowed for a RESP2 subscriber.
    ALLOW_SUBSCRIBED = 20;
    /// Allowed after `GROUP DIRECT`. It reveals no data, which could be stale on a follower.
    ALLOW_DIRECT = 21;
    /// Accesses no data, but is valid in an append-only file that is being imported.
    ALLOW_IMPORT = 22;
    /// Does not consume a preceding `CLIENT CACHING`.
    KEEPS_CACHING = 23;
    /// Treats a string as a counter, which exempts it from the caps of `lock-keys`.
    INCREMENTS = 24;
    /// Changes a counter only by increments that respect its reservations, so it needs no guard.
    RESPECTS_RESERVATIONS = 25;
    /// Rejected inside another command that has this flag.
    NO_NESTING = 26;
    /// Makes the enclosing script all-or-nothing.
    ATOMIC_SCRIPT = 27;
}
