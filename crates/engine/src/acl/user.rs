//! A user: its passwords and its selectors.

use latchdb_settings::ChannelsDefault;
use latchdb_store::{UserRecord, Version};
use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};

use super::{Denial, RuleError, Selector, is_single_token, split_tokens};
use crate::command::{Call, KeyAccess};

pub type Users = latchdb_store::Users<User>;

type PasswordHash = [u8; 32];

#[derive(Clone)]
pub struct User {
    pub name: Box<[u8]>,
    is_enabled: bool,
    is_nopass: bool,
    /// Redis's flag, stored only so that rules round-trip. Payloads are always validated.
    skips_sanitizing: bool,
    passwords: Vec<PasswordHash>,
    /// The first is the root selector: the rules outside parentheses.
    selectors: Vec<Selector>,
}

/// The first invalid rule in a list.
pub struct InvalidRule {
    /// The index of the rule's first token in the list.
    pub position: usize,
    pub rule: Vec<u8>,
    pub cause: RuleError,
}

/// Construction.
impl User {
    /// A disabled user with no command permissions.
    pub fn new(name: &[u8], channels: ChannelsDefault) -> Self {
        Self {
            name: name.into(),
            is_enabled: false,
            is_nopass: false,
            skips_sanitizing: false,
            passwords: Vec::new(),
            selectors: vec![Selector::new(channels)],
        }
    }

    pub fn without_permissions(name: &[u8]) -> Self {
        Self::new(name, ChannelsDefault::None)
    }

    /// The inverse of [`Self::describe`]. Returns `None` if `rules` is invalid.
    pub fn from_description(name: &[u8], rules: &[u8]) -> Option<Self> {
        let rules: Vec<_> = split_tokens(rules).collect();
        Self::without_permissions(name).with_rules(&rules, ChannelsDefault::None).ok()
    }

    pub fn validate_name(name: &[u8]) -> Result<(), &'static str> {
        match name {
            [] => Err("Usernames can't be empty"),
            _ if is_single_token(name) => Ok(()),
            _ => Err("Usernames can't contain spaces or null characters"),
        }
    }

    /// Replaces all passwords, as `requirepass` does. An empty `password` means `nopass`.
    pub fn with_only_password(self, password: &[u8]) -> Self {
        let passwords = if password.is_empty() { vec![] } else { vec![hash_password(password)] };
        Self { is_nopass: passwords.is_empty(), passwords, ..self }
    }

    /// Applies `rules` in order. A selector may span several elements, from its `(` to its `)`.
    pub fn with_rules(
        mut self,
        rules: &[impl AsRef<[u8]>],
        channels: ChannelsDefault,
    ) -> Result<Self, InvalidRule> {
        let mut rules = rules.iter().map(AsRef::as_ref).enumerate();
        while let Some((position, first)) = rules.next() {
            let mut rule = first.to_vec();
            while rule.starts_with(b"(") && !rule.ends_with(b")") {
                let Some((_, next)) = rules.next() else {
                    let (rule, cause) = (first.into(), RuleError::UnclosedSelector);
                    return Err(InvalidRule { position, rule, cause });
                };
                rule.push(b' ');
                rule.extend(next);
            }
            self.apply(&rule, channels).map_err(|cause| InvalidRule { position, rule, cause })?;
        }
        Ok(self)
    }

    fn apply(&mut self, rule: &[u8], channels: ChannelsDefault) -> Result<(), RuleError> {
        match (&rule.to_ascii_lowercase()[..], rule) {
            (b"", _) => {}
            (b"on", _) => self.is_enabled = true,
            (b"off", _) => self.is_enabled = false,
            (b"sanitize-payload", _) => self.skips_sanitizing = false,
            (b"skip-sanitize-payload", _) => self.skips_sanitizing = true,
            (b"nopass", _) => (self.is_nopass, self.passwords) = (true, vec![]),
            (b"resetpass", _) => (self.is_nopass, self.passwords) = (false, vec![]),
            (b"clearselectors", _) => self.selectors.truncate(1),
            (b"reset", _) => *self = Self::new(&self.name, channels),
            (_, [b'>', password @ ..]) => self.add_password(hash_password(password)),
            (_, [b'#', digits @ ..]) => self.add_password(parse_hash(digits)?),
            (_, [b'<', password @ ..]) => self.remove_password(hash_password(password))?,
            (_, [b'!', digits @ ..]) => self.remove_password(parse_hash(digits)?)?,
            (_, [b'(', rules @ .., b')']) => {
                let mut selector = Selector::new(channels);
                for rule in split_tokens(rules) {
                    // When parsed from an ACL file, this rule would terminate the selector.
                    if rule.ends_with(b")") {
                        return Err(RuleError::Syntax);
                    }
                    selector.apply(rule)?;
                }
                self.selectors.push(selector);
            }
            _ => self.selectors[0].apply(rule)?,
        }
        Ok(())
    }

    fn add_password(&mut self, hash: PasswordHash) {
        self.is_nopass = false;
        if !self.passwords.contains(&hash) {
            self.passwords.push(hash);
        }
    }

    fn remove_password(&mut self, hash: PasswordHash) -> Result<(), RuleError> {
        let index = self.passwords.iter().position(|stored| *stored == hash);
        self.passwords.remove(index.ok_or(RuleError::NoSuchPassword)?);
        Ok(())
    }
}

/// Formatting.
impl User {
    pub fn list_flags(&self) -> Vec<&'static str> {
        let flags = [
            Some(if self.is_enabled { "on" } else { "off" }),
            self.is_nopass.then_some("nopass"),
            Some(if self.skips_sanitizing { "skip-sanitize-payload" } else { "sanitize-payload" }),
        ];
        flags.into_iter().flatten().collect()
    }

    pub fn password_hashes(&self) -> impl ExactSizeIterator<Item = String> {
        self.passwords.iter().map(hex::encode)
    }

    /// The first is the root selector: the rules outside parentheses.
    pub fn selectors(&self) -> &[Selector] {
        &self.selectors
    }

    /// Rules that rebuild this user from a new one. They contain password hashes, never passwords.
    pub fn describe(&self) -> Vec<u8> {
        let mut rules: Vec<Vec<u8>> = self.list_flags().into_iter().map(Vec::from).collect();
        rules.extend(self.password_hashes().map(|hash| format!("#{hash}").into()));
        rules.push(self.selectors[0].describe());
        rules.extend(
            self.selectors[1..].iter().map(|selector| [b"(", &*selector.describe(), b")"].concat()),
        );
        rules.join(&b' ')
    }

    /// The user's line in an ACL file.
    pub fn to_acl_line(&self) -> Vec<u8> {
        [b"user ", &*self.name, b" ", &self.describe()].concat()
    }
}

/// Checking passwords and requests.
impl User {
    pub fn is_nopass(&self) -> bool {
        self.is_nopass
    }

    /// Whether the user is enabled and requires no password.
    pub fn is_open(&self) -> bool {
        self.is_enabled && self.is_nopass
    }

    /// Runs in constant time with respect to the passwords and to whether the user exists.
    pub fn verify_password(user: Option<&Self>, password: &[u8]) -> bool {
        let actual = std::hint::black_box(hash_password(password));
        let stored = user.iter().flat_map(|user| &user.passwords);
        let is_match = stored.fold(Choice::from(0), |found, stored| found | stored.ct_eq(&actual));
        user.is_some_and(|user| user.is_enabled && (user.is_nopass || is_match.into()))
    }

    pub fn permits_everything(&self) -> bool {
        self.selectors.iter().any(Selector::permits_everything)
    }

    /// Whether the user is enabled and may change users.
    pub fn is_admin(&self) -> bool {
        let call = Call::new(&[b"acl", b"setuser", b"default"]);
        self.is_enabled && call.is_ok_and(|call| self.check_call(call).is_ok())
    }

    pub fn can_read_key(&self, key: &[u8]) -> bool {
        self.selectors.iter().any(|selector| selector.permits_key(key, KeyAccess::Read))
    }

    /// Checks `call` and the calls that it wraps. Reports the denial of the selector that matched
    /// most.
    #[inline]
    pub fn check_call<'a>(&self, call: Call<'a>) -> Result<(), Denial<'a>> {
        call.try_for_each_nested(|call| {
            let Err(mut furthest) = self.selectors[0].check_call(call) else { return Ok(()) };
            for selector in &self.selectors[1..] {
                let Err(denial) = selector.check_call(call) else { return Ok(()) };
                if (denial.reason, denial.position) > (furthest.reason, furthest.position) {
                    furthest = denial;
                }
            }
            Err(furthest)
        })
    }
}

impl UserRecord for User {
    fn encode(&self) -> Vec<u8> {
        self.describe()
    }

    fn decode(name: &[u8], rules: &[u8]) -> Option<Self> {
        Self::from_description(name, rules)
    }

    fn find_min_version(&self) -> Version {
        self.selectors.iter().map(Selector::find_min_version).fold(Version::OLDEST, Version::max)
    }
}

fn hash_password(password: &[u8]) -> PasswordHash {
    Sha256::digest(password).into()
}

fn parse_hash(digits: &[u8]) -> Result<PasswordHash, RuleError> {
    let hash = hex::FromHex::from_hex(digits).ok();
    hash.filter(|_| !digits.iter().any(u8::is_ascii_uppercase)).ok_or(RuleError::InvalidHash)
}
