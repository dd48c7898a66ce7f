//! The user as which a connection runs commands.

use std::sync::Arc;

use latchdb_store::Store;

use super::User;
use crate::command::{Call, KeyAccess, NO_AUTH};

/// Which checks a connection's requests need.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AuthState {
    /// None: the user has all permissions.
    Unrestricted,
    /// The user's ACL rules.
    Restricted,
    /// Only `NO_AUTH` commands are allowed.
    Unauthenticated,
}

pub struct Identity {
    pub user: Arc<User>,
    pub state: AuthState,
    has_authenticated: bool,
}

impl Identity {
    /// A new connection is authenticated only if the default user requires no password.
    pub fn for_new_connection(store: &Store) -> Self {
        let user = store.config.default_user::<User>();
        Self::new(Arc::clone(user), user.is_open())
    }

    pub fn authenticated(user: Arc<User>) -> Self {
        Self::new(user, true)
    }

    /// The identity of the same connection after its user has been replaced by `user`.
    pub fn with_user(&self, user: Arc<User>) -> Self {
        Self::new(user, self.has_authenticated)
    }

    fn new(user: Arc<User>, has_authenticated: bool) -> Self {
        let state = match (has_authenticated || user.is_open(), user.permits_everything()) {
            (false, _) => AuthState::Unauthenticated,
            (true, false) => AuthState::Restricted,
            (true, true) => AuthState::Unrestricted,
        };
        Self { user, state, has_authenticated }
    }

    #[inline]
    pub fn is_unrestricted(&self) -> bool {
        self.state == AuthState::Unrestricted
    }

    #[inline]
    pub fn is_unauthenticated(&self) -> bool {
        self.state == AuthState::Unauthenticated
    }

    /// Whether `call` is permitted. A denial is not logged.
    #[inline]
    pub fn permits_call(&self, call: Call) -> bool {
        self.is_unrestricted() || self.permits_restricted_call(call)
    }

    #[inline(never)]
    fn permits_restricted_call(&self, call: Call) -> bool {
        if self.is_unauthenticated() {
            call.command.has_flag(NO_AUTH)
        } else {
            self.user.check_call(call).is_ok()
        }
    }

    pub fn can_read_key(&self, key: &[u8]) -> bool {
        self.is_unrestricted() || !self.is_unauthenticated() && self.user.can_read_key(key)
    }

    /// Whether `call` may read keys that are not among its arguments.
    pub fn can_read_all_keys(&self, call: Call) -> bool {
        self.user.selectors().iter().any(|selector| {
            selector.permits_command(call) && selector.permits_every_key(KeyAccess::Read)
        })
    }
}
