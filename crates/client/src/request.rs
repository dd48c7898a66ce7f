//! Lock options, and the commands built from them.

use std::time::Duration;

use redis::Cmd;

/// A lock's name and options. A name alone converts to one with the defaults: exclusive, a lease
/// of 30 seconds, no cap, and an unlimited wait.
#[derive(Clone, Debug)]
#[must_use]
pub struct Lock {
    pub(crate) names: Vec<Vec<u8>>,
    pub(crate) mode: Mode,
    pub(crate) lease: Duration,
    pub(crate) wait: Duration,
    pub(crate) notice: Option<Duration>,
    min_hold: Duration,
    max_hold: Option<Duration>,
    max_renewals: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Exclusive,
    Shared,
    Limit(u32),
}

impl Lock {
    pub fn new(name: impl AsRef<[u8]>) -> Self {
        Self {
            names: vec![name.as_ref().to_vec()],
            mode: Mode::Exclusive,
            lease: Duration::from_secs(30),
            wait: Duration::MAX,
            notice: None,
            min_hold: Duration::ZERO,
            max_hold: None,
            max_renewals: None,
        }
    }

    /// Adds another name. All names are acquired atomically, under one token.
    pub fn also(mut self, name: impl AsRef<[u8]>) -> Self {
        self.names.push(name.as_ref().to_vec());
        self
    }

    /// How long the lock stays held after its holder dies. It is renewed at a third of this.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// How long to wait before [`NotGranted`](crate::Error::NotGranted). Zero tries once.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    /// Allows any number of concurrent holders that also use shared mode.
    pub fn shared(self) -> Self {
        Self { mode: Mode::Shared, ..self }
    }

    /// Allows up to `holders` concurrent holders, which must all request the same limit.
    pub fn limit(self, holders: u32) -> Self {
        Self { mode: Mode::Limit(holders), ..self }
    }

    /// Excludes conflicting requests, the same owner's too, until this long after the grant, even if
    /// the guard is released earlier. With a `wait` of zero, a job runs at most once per period.
    pub fn min_hold(self, min_hold: Duration) -> Self {
        Self { min_hold, ..self }
    }

    /// Caps the time from the grant to its end.
    pub fn max_hold(self, max_hold: Duration) -> Self {
        Self { max_hold: Some(max_hold), ..self }
    }

    /// Caps the number of renewals.
    pub fn max_renewals(self, max_renewals: u64) -> Self {
        Self { max_renewals: Some(max_renewals), ..self }
    }

    /// How long before its lease expires the lock counts as lost: the time that your work needs
    /// to stop. At most half the lease; by default a fifth, up to 10 seconds.
    pub fn notice(self, notice: Duration) -> Self {
        Self { notice: Some(notice), ..self }
    }

    pub(crate) fn name(&self) -> &[u8] {
        &self.names[0]
    }

    /// An owner is unique and never requests a lock that it knows it holds, so `RESUME` can only
    /// find a grant whose reply was lost.
    pub(crate) fn build_acquire_command(&self, owner: &str, wait: Duration) -> Cmd {
        const FOREVER: Duration = Duration::from_hours(365 * 24);
        let mut command = redis::cmd("LOCK.ACQUIRE");
        command.arg(self.name()).arg(owner).arg(to_millis(self.lease)).arg("RESUME").arg("WAIT");
        if wait >= FOREVER {
            command.arg("FOREVER");
        } else {
            command.arg(to_millis(wait));
        }
        match self.mode {
            Mode::Exclusive => &mut command,
            Mode::Shared => command.arg("SHARED"),
            Mode::Limit(holders) => command.arg("LIMIT").arg(holders),
        };
        if !self.min_hold.is_zero() {
            command.arg("MINHOLD").arg(to_millis(self.min_hold));
        }
        if let Some(max_hold) = self.max_hold {
            command.arg("MAXHOLD").arg(to_millis(max_hold));
        }
        if let Some(max_renewals) = self.max_renewals {
            command.arg("MAXRENEWALS").arg(max_renewals);
        }
        for name in &self.names[1..] {
            command.arg("ALSO").arg(name.as_slice());
        }
        command
    }

    pub(crate) fn build_renew_command(&self, token: u64) -> Cmd {
        let mut command = self.build_grant_command("LOCK.RENEW", token);
        command.arg(to_millis(self.lease));
        command
    }

    /// Builds the command `name` for the grant with `token`.
    pub(crate) fn build_grant_command(&self, name: &str, token: u64) -> Cmd {
        let mut command = redis::cmd(name);
        command.arg(self.name()).arg(token);
        command
    }
}

impl<Name: AsRef<[u8]>> From<Name> for Lock {
    fn from(name: Name) -> Self {
        Self::new(name)
    }
}

pub(crate) fn to_millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}
