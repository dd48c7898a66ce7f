//! The interface through which a host drives the engine.

use std::time::Duration;

use latchdb_resp::{Reply, RequestParser};
use latchdb_settings::Settings;
use latchdb_store::{Clock, ClockSample, RecordError, Store, Timestamp};

use crate::acl::{User, load_initial_users};
use crate::client::Endpoints;
use crate::client_id::{ClientKey, INTERNAL_CLIENT};
use crate::error::Error;
use crate::execution::{self, Context, Cron, PipelineBuffers, Progress, ServerState};
use crate::host::Host;
use crate::memory::BufferSize;
use crate::stats::StatsSnapshot;

/// Runs requests one at a time, and collects their replies and log records.
///
/// In each iteration of its event loop, the host must:
/// 1. Set the journal's log capacity, then call [`Self::execute`] for each connection with input,
///    and [`Self::tick`].
/// 2. Drain [`Self::pop_ready_client`]: those clients may have replies or runnable requests.
/// 3. Append the batch from [`Store::seal_batch`] to the log.
/// 4. Send nothing from [`Self::output`] until every batch sealed so far is durable.
///
/// It must also pass every change of a connection's buffers to [`Self::record_buffers`], and drain
/// [`Self::pop_evicted_client`] before it sends anything.
pub struct Engine {
    pub(crate) store: Store,
    pub(crate) state: ServerState,
    cron: Cron,
    buffers: PipelineBuffers,
}

impl Engine {
    /// Creates an empty engine. All its randomness, including hash seeds, derives from `seed`.
    ///
    /// `settings` should have passed [`crate::configure_users`]: if its ACL rules are invalid,
    /// nobody can authenticate.
    pub fn new(settings: Settings, now: ClockSample, seed: u64) -> Self {
        let users = load_initial_users(&settings).unwrap_or_default();
        let store = Store::new(settings, Clock::new(now), seed, users);
        let mut state = ServerState::new();
        let internal_client = state.clients.add(Endpoints::default(), &store);
        debug_assert_eq!(internal_client, INTERNAL_CLIENT);
        Self { store, state, cron: Cron::default(), buffers: PipelineBuffers::default() }
    }

    pub fn store(&mut self) -> &mut Store {
        &mut self.store
    }

    pub fn settings(&self) -> &Settings {
        &self.store.settings
    }

    /// Whether a new connection can run commands without a password.
    pub fn allows_unauthenticated(&self) -> bool {
        self.store.config.default_user::<User>().is_open()
    }

    /// Whether there is any user besides the default one.
    pub fn has_named_users(&self) -> bool {
        self.store.config.users::<User>().len() > 1
    }

    /// The password hashes of the users who can grant themselves any permission or, if there are
    /// none, of all users. Empty if such a user needs no password.
    pub fn list_admin_password_hashes(&self) -> Vec<String> {
        let users = || self.store.config.users::<User>().values();
        let admins = Vec::from_iter(users().filter(|user| user.is_admin()));
        if admins.iter().any(|user| user.is_nopass()) {
            return Vec::new();
        }
        let owners = if admins.is_empty() { users().collect() } else { admins };
        owners.into_iter().flat_map(|user| user.password_hashes()).collect()
    }

    /// While `is_stale` is set, `client` can act only as the default user.
    pub fn set_stale_users(&mut self, client: ClientKey, is_stale: bool, host: &mut dyn Host) {
        self.with_client(client, host, |cx, _, _| cx.session.has_stale_users = is_stale);
    }

    /// Restarts the leases of native locks. The host calls it once after recovery, before the first
    /// request or tick.
    pub fn restart_leases(&mut self, now: ClockSample) {
        self.store.clock.advance(now);
        self.store.restart_leases();
    }

    /// Applies `records` that the group has committed. `received` is the time at which they reached
    /// this node, or `None` if they originated here.
    pub fn apply_committed(
        &mut self,
        records: &[u8],
        received: Option<ClockSample>,
        now: ClockSample,
    ) -> Result<(), RecordError> {
        self.store.clock.advance(now);
        match received {
            Some(received) => self.store.replay_received(records, received),
            None => self.store.replay(records),
        }
    }

    /// A follower's replacement for [`Self::tick`]. Only the leader expires and evicts keys.
    pub fn tick_follower(&mut self, host: &mut dyn Host) {
        self.store.clock.advance(host.read_clocks());
        self.apply_replayed_config(host);
        self.cron.run_on_follower(&mut self.store, host);
        self.maintain_memory(host, false);
    }

    /// Continues from the previous leader's clock. Leases keep running through an election, unless
    /// the machine has rebooted and the elapsed time is only an estimate.
    pub fn become_leader(&mut self, now: ClockSample) {
        if self.store.clock.uncertainty_ms() > 0 {
            self.restart_leases(now);
            self.store.clock.clear_uncertainty();
        }
        self.log_clock();
    }

    /// Ends any `CLIENT PAUSE`. Only a leader's [`Self::tick`] processes its timeout.
    pub fn end_pause(&mut self, host: &mut dyn Host) {
        self.with_client(INTERNAL_CLIENT, host, |cx, _, _| cx.state.end_pause());
    }

    /// Makes the next batch record the time even if no data has changed. Followers synchronize
    /// their clocks with it.
    pub fn log_clock(&mut self) {
        self.store.clock.needs_record = true;
    }

    pub fn connect(&mut self, endpoints: Endpoints) -> ClientKey {
        self.state.stats.connections_received += 1;
        self.state.clients.add(endpoints, &self.store)
    }

    pub fn disconnect(&mut self, client: ClientKey, host: &mut dyn Host) {
        self.with_client(client, host, |cx, _, _| execution::reset_session(cx));
        self.state.clients.remove(client);
    }

    /// Runs the requests at the start of `input`, all of which must have arrived before this call.
    /// The clock is read here, so a lease never starts before its request was sent.
    pub fn execute(
        &mut self,
        client: ClientKey,
        input: &[u8],
        parser: &mut RequestParser,
        host: &mut dyn Host,
    ) -> Progress {
        if self.state.busy.is_none() {
            self.store.clock.advance(host.read_clocks());
        }
        self.apply_replayed_config(host);
        self.with_client(client, host, |cx, buffers, _| {
            cx.session.active_at = cx.store.clock.now();
            execution::process_input(cx, input, parser, buffers)
        })
    }

    /// Runs the background work that is due: timeouts, active expiry and eviction.
    pub fn tick(&mut self, host: &mut dyn Host) {
        self.store.clock.advance(host.read_clocks());
        self.apply_replayed_config(host);
        if self.store.clock.has_passed(self.cron.find_next_deadline(&self.store, &self.state)) {
            self.with_client(INTERNAL_CLIENT, host, |cx, _, cron| cron.run(cx));
        }
        self.maintain_memory(host, true);
    }

    #[inline]
    fn maintain_memory(&mut self, host: &mut dyn Host, is_leader: bool) {
        let used_bytes = host.used_memory();
        self.state.memory.record_usage(used_bytes);
        self.state.clients.buffers.update_limit(
            &self.store.settings,
            host.available_memory(),
            used_bytes,
        );
        self.enforce_buffer_limit(host);
        if self.state.memory.needs_maintenance(self.store.settings.maxmemory) {
            self.with_client(INTERNAL_CLIENT, host, |cx, _, _| {
                execution::maintain_memory(cx, is_leader)
            });
        }
    }

    #[inline]
    fn apply_replayed_config(&mut self, host: &mut dyn Host) {
        if self.store.config.take_has_changed() {
            self.with_client(INTERNAL_CLIENT, host, |cx, _, _| {
                execution::apply_replayed_config(cx)
            });
        }
    }

    /// How long the host may sleep before the next [`Self::tick`].
    pub fn time_until_next_tick(&self) -> Duration {
        let deadline = if self.state.memory.has_backlog() {
            Timestamp(0)
        } else {
            self.cron.find_next_deadline(&self.store, &self.state)
        };
        Duration::from_millis(self.store.clock.ms_until(deadline).saturating_add(1))
    }

    /// Everything that `INFO` reports. It may be called while a script is busy.
    pub fn stats_snapshot(&mut self, host: &mut dyn Host) -> StatsSnapshot {
        self.with_client(INTERNAL_CLIENT, host, |cx, _, _| crate::handlers::collect_snapshot(cx))
    }

    /// A client's unsent replies. The host consumes the bytes that it sends.
    pub fn output(&mut self, client: ClientKey) -> &mut Reply {
        &mut self.state.clients.get_mut(client).reply
    }

    /// Updates the account of a client's buffers, after the host has changed its input or output.
    #[inline]
    pub fn record_buffers(&mut self, client: ClientKey, input: BufferSize) {
        self.state.clients.buffers.set_input_size(client, input);
        self.state.clients.record_buffers(client);
    }

    /// Whether the host should release the spare capacity of buffers without delay.
    #[inline]
    pub fn should_shrink_buffers(&self) -> bool {
        self.state.clients.buffers.is_capacity_over_limit()
    }

    /// Evicts the largest clients if the buffers exceed `maxmemory-clients`.
    #[inline]
    pub fn enforce_buffer_limit(&mut self, host: &mut dyn Host) {
        if self.state.clients.buffers.is_over_limit() {
            self.with_client(INTERNAL_CLIENT, host, |cx, _, _| execution::enforce_buffer_limit(cx));
        }
    }

    /// The next client whose output has been discarded. The host must disconnect it at once.
    #[inline]
    pub fn pop_evicted_client(&mut self) -> Option<ClientKey> {
        self.state.clients.pop_evicted()
    }

    /// Whether the connection must be closed once its replies have been sent.
    pub fn is_closing(&mut self, client: ClientKey) -> bool {
        self.state.clients.get_mut(client).session.is_closing
    }

    /// Whether the client is blocked, paused, subscribed or monitoring, and so is not idle.
    pub fn is_waiting(&self, client: ClientKey) -> bool {
        let session = &self.state.clients.get(client).session;
        session.blocked.is_some()
            || session.is_listening()
            || self.state.paused_clients.contains(&session.id)
    }

    /// Stops running a client's requests. `error`, if any, is its last reply.
    pub fn close_client(
        &mut self,
        client: ClientKey,
        error: Option<&'static str>,
        host: &mut dyn Host,
    ) {
        self.with_client(client, host, |cx, _, _| {
            if let Some(error) = error {
                cx.reply_error(&Error::new(error));
            }
            execution::close_client(cx, client);
        });
    }

    /// The length of the longest prefix of `input` after which `client` is expected to have no open
    /// `MULTI` and no watched key. `None` if no request ends at such a transaction boundary.
    pub fn find_last_boundary(
        &mut self,
        client: ClientKey,
        input: &[u8],
        host: &mut dyn Host,
    ) -> Option<usize> {
        self.with_client(client, host, |cx, _, _| execution::find_last_boundary(cx, input))
    }

    /// Closes `client` if it is at a transaction boundary and `has_unfinished_request` is false, or
    /// with `-TRYAGAIN` if it waits for a key, a lock or the end of a pause.
    pub fn close_at_boundary(
        &mut self,
        client: ClientKey,
        has_unfinished_request: bool,
        host: &mut dyn Host,
    ) {
        self.with_client(client, host, |cx, _, _| {
            execution::close_at_boundary(cx, has_unfinished_request)
        });
    }

    /// Unblocks a client with the reply that its timeout would produce.
    pub fn time_out_client(&mut self, client: ClientKey, host: &mut dyn Host) {
        self.with_client(INTERNAL_CLIENT, host, |cx, _, _| {
            execution::unblock_client(cx, client, None)
        });
    }

    /// The next client that was affected by something other than its own input. It may have
    /// disconnected since.
    pub fn pop_ready_client(&mut self) -> Option<ClientKey> {
        self.state.clients.pop_ready()
    }

    /// Runs `body` in a [`Context`] whose current client is `key`.
    #[inline]
    pub(crate) fn with_client<T>(
        &mut self,
        key: ClientKey,
        host: &mut dyn Host,
        body: impl FnOnce(&mut Context, &mut PipelineBuffers, &mut Cron) -> T,
    ) -> T {
        let mut client = self.state.clients.take(key);
        let mut cx = Context {
            store: &mut self.store,
            reply: &mut client.reply,
            session: &mut client.session,
            state: &mut self.state,
            host,
            is_nested: false,
            busy_us: 0,
        };
        cx.apply_session();
        let result = body(&mut cx, &mut self.buffers, &mut self.cron);
        self.state.clients.restore(client);
        result
    }
}
