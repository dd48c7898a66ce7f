//! A reference model of native locks: three lists and no index.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Exclusive,
    Shared,
    Limit(usize),
}

/// A `LOCK.ACQUIRE`. Clients, owners and names are numbers.
#[derive(Debug, Clone)]
pub struct AcquireRequest {
    pub owner: u8,
    pub names: Vec<u8>,
    pub mode: Mode,
    pub lease_ms: u64,
    pub wait_ms: u64,
    pub min_hold_ms: u64,
    pub max_hold_ms: Option<u64>,
    pub max_renewals: Option<u64>,
    pub is_resume: bool,
}

/// Grants are numbered from 0, in the order in which they are made.
#[derive(Debug, Clone)]
pub enum Operation {
    Acquire(AcquireRequest),
    Renew { name: u8, grant: usize, lease_ms: u64 },
    Release { name: u8, grant: usize },
    Guard { name: u8, grant: usize },
    Break { name: u8 },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ModelReply {
    Granted { grant: usize, valid_ms: u64 },
    Renewed { grant: usize, valid_ms: u64 },
    Count(usize),
    Ok,
    Nil,
    Error(&'static str),
}

#[derive(Debug, Clone)]
pub struct Grant {
    pub number: usize,
    pub acquire: AcquireRequest,
    pub since: u64,
    pub end: u64,
    pub renewals: u64,
    pub min_hold_end: Option<u64>,
    length_ms: u64,
}

#[derive(Debug, Clone)]
pub struct Waiter {
    pub client: u8,
    pub acquire: AcquireRequest,
    pub since: u64,
}

#[derive(Debug, Clone, Default)]
pub struct Model {
    pub now: u64,
    pub grants: Vec<Grant>,
    /// The grants whose leases have ended during their minimum holds.
    pub ended_grants: Vec<Grant>,
    pub waiters: Vec<Waiter>,
    grant_count: usize,
}

impl AcquireRequest {
    pub fn overlaps(&self, other: &Self) -> bool {
        self.names.iter().any(|name| other.names.contains(name))
    }

    /// Whether the request can hold its locks at the same time as `others`.
    pub fn is_compatible_with<'a>(&self, others: impl Iterator<Item = &'a Self> + Clone) -> bool {
        self.names.iter().all(|name| {
            let mut holders = others.clone().filter(|other| other.names.contains(name));
            let has_capacity = match self.mode {
                Mode::Exclusive => holders.clone().count() == 0,
                Mode::Shared => true,
                Mode::Limit(limit) => holders.clone().count() < limit,
            };
            has_capacity && holders.all(|holder| holder.mode == self.mode)
        })
    }
}

impl Grant {
    fn max_end(&self) -> u64 {
        self.acquire.max_hold_ms.map_or(u64::MAX, |ms| self.since + ms)
    }
}

impl Model {
    /// A request that would have to wait gets nil.
    pub fn apply(&mut self, operation: &Operation) -> ModelReply {
        match *operation {
            Operation::Acquire(ref acquire) => {
                self.try_acquire(acquire, self.now, self.waiters.len()).unwrap_or(ModelReply::Nil)
            }
            Operation::Renew { name, grant, lease_ms } => self.renew(name, grant, lease_ms),
            Operation::Release { name, grant } => {
                self.end_grants(|held| held.number == grant && held.acquire.names.contains(&name))
            }
            Operation::Guard { name, grant } => {
                self.find(name, grant).map_or(ModelReply::Error("LOCKLOST"), |_| ModelReply::Ok)
            }
            Operation::Break { name } => {
                let is_broken = |grant: &mut Grant| grant.acquire.names.contains(&name);
                let holder_count = self.grants.extract_if(.., is_broken).count();
                ModelReply::Count(
                    holder_count + self.ended_grants.extract_if(.., is_broken).count(),
                )
            }
        }
    }

    fn try_acquire(
        &mut self,
        acquire: &AcquireRequest,
        since: u64,
        position: usize,
    ) -> Option<ModelReply> {
        let is_retry = |held: &&Grant| {
            (held.acquire.owner, held.acquire.mode) == (acquire.owner, acquire.mode)
                && acquire.names.iter().all(|name| held.acquire.names.contains(name))
        };
        if let Some(held) = self.grants.iter().rfind(is_retry).filter(|_| acquire.is_resume) {
            return Some(ModelReply::Granted { grant: held.number, valid_ms: held.end - since });
        }
        if self.waiters[..position].iter().any(|ahead| ahead.acquire.overlaps(acquire))
            || !acquire.is_compatible_with(self.iter_occupants().map(|held| &held.acquire))
        {
            return None;
        }
        let length_ms = acquire.lease_ms.min(acquire.max_hold_ms.unwrap_or(u64::MAX));
        let (number, end) = (self.grant_count, self.now + length_ms);
        self.grant_count += 1;
        let acquire = acquire.clone();
        let min_hold_end = (acquire.min_hold_ms > 0).then_some(self.now + acquire.min_hold_ms);
        self.grants.push(Grant {
            number,
            acquire,
            since: self.now,
            end,
            renewals: 0,
            min_hold_end,
            length_ms,
        });
        Some(ModelReply::Granted { grant: number, valid_ms: end - since })
    }

    pub fn iter_occupants(&self) -> impl Iterator<Item = &Grant> + Clone {
        self.grants.iter().chain(&self.ended_grants)
    }

    pub fn find_newest_holder(&self, name: u8) -> Option<&Grant> {
        self.grants.iter().rfind(|held| held.acquire.names.contains(&name))
    }

    fn find(&mut self, name: u8, grant: usize) -> Option<&mut Grant> {
        self.grants
            .iter_mut()
            .find(|held| held.number == grant && held.acquire.names.contains(&name))
    }

    fn renew(&mut self, name: u8, grant: usize, lease_ms: u64) -> ModelReply {
        let now = self.now;
        let Some(held) = self.find(name, grant) else { return ModelReply::Error("LOCKLOST") };
        if held.end >= held.max_end() || held.acquire.max_renewals == Some(held.renewals) {
            return ModelReply::Error("LOCKCAP");
        }
        held.end = (now + lease_ms).clamp(held.end, held.max_end());
        (held.length_ms, held.renewals) = (held.end - now, held.renewals + 1);
        ModelReply::Renewed { grant, valid_ms: held.length_ms }
    }

    fn end_grants(&mut self, is_ended: impl Fn(&Grant) -> bool) -> ModelReply {
        let holder_count = self.grants.len();
        self.ended_grants.extend(self.grants.extract_if(.., |held| is_ended(held)));
        self.ended_grants.retain(|ended| ended.min_hold_end >= Some(self.now));
        ModelReply::Count(holder_count - self.grants.len())
    }

    /// Advances time, and returns the clients whose waits time out.
    pub fn advance_time(&mut self, ms: u64) -> Vec<u8> {
        let now = self.now + ms;
        self.now = now;
        self.end_grants(|held| held.end < now);
        let has_timed_out = |waiter: &mut Waiter| waiter.since + waiter.acquire.wait_ms < now;
        self.waiters.extract_if(.., has_timed_out).map(|waiter| waiter.client).collect()
    }

    /// Grants the first waiter that can be granted.
    pub fn grant_next_waiter(&mut self) -> Option<(Waiter, ModelReply)> {
        (0..self.waiters.len()).find_map(|position| {
            let Waiter { acquire, since, .. } = self.waiters[position].clone();
            let model_reply = self.try_acquire(&acquire, since, position)?;
            Some((self.waiters.remove(position), model_reply))
        })
    }

    /// The server measured `down_ms` of downtime, of which `uncertainty_ms` may not have elapsed.
    pub fn restart(&mut self, down_ms: u64, uncertainty_ms: u64) {
        self.now += down_ms;
        self.waiters.clear();
        for held in &mut self.grants {
            held.end =
                (self.now + held.length_ms).min(held.max_end()).max(held.end + uncertainty_ms);
        }
        for grant in self.grants.iter_mut().chain(&mut self.ended_grants) {
            grant.min_hold_end = grant.min_hold_end.map(|end| end + uncertainty_ms);
        }
    }

    /// Whether every waiter can be granted, assuming that no lease or wait expires and that
    /// each owner releases its locks once it is not waiting. Minimum holds only delay a grant.
    pub fn can_drain(mut self) -> bool {
        loop {
            let waiting: Vec<u8> = self.waiters.iter().map(|waiter| waiter.acquire.owner).collect();
            self.end_grants(|held| !waiting.contains(&held.acquire.owner));
            self.ended_grants.clear();
            if self.grant_next_waiter().is_none() {
                return self.waiters.is_empty();
            }
        }
    }
}
