//! Redaction of credentials in requests that `MONITOR` and the slow log display.

use latchdb_settings::Setting;

use super::Call;

const REDACTED: &[u8] = b"(redacted)";

/// Which arguments of a command are credentials.
#[derive(Debug, Clone, Copy)]
pub enum SecretSpec {
    All,
    /// The user name and password that follow an `AUTH` keyword.
    AfterAuthKeyword,
    /// In pairs of setting name and value, the values of secret or unknown settings.
    SettingValues,
}

/// A request's `argv`, with a placeholder for each user name, password and ACL rule.
pub fn redact_secrets<'a>(call: Call<'a>) -> impl ExactSizeIterator<Item = &'a [u8]> {
    let mut argv = call.argv.to_vec();
    call.for_each_nested(|inner| {
        let offset = call.find_offset(inner);
        for index in (0..inner.argv.len()).filter(|&index| is_secret(inner, index)) {
            argv[offset + index] = REDACTED;
        }
    });
    argv.into_iter()
}

fn is_secret(Call { command, argv }: Call, index: usize) -> bool {
    let is_auth = |argument: &&[u8]| argument.eq_ignore_ascii_case(b"AUTH");
    // An unknown name may be the misspelled name of a secret setting.
    let is_public = |name: &[u8]| {
        str::from_utf8(name).ok().and_then(Setting::find).is_some_and(|setting| !setting.is_secret)
    };
    index >= command.name_argc
        && match command.secrets {
            Some(SecretSpec::All) => true,
            Some(SecretSpec::AfterAuthKeyword) => {
                argv[index.saturating_sub(2)..index].iter().any(is_auth)
            }
            Some(SecretSpec::SettingValues) => index % 2 == 1 && !is_public(argv[index - 1]),
            None => false,
        }
}

#[cfg(test)]
mod tests {
    use super::{Call, redact_secrets};

    #[test]
    fn credentials_are_redacted_at_any_nesting_depth() {
        for (request, expected) in [
            ("SET auth pw", "SET auth pw"),
            ("TX.EXEC 2 AUTH pw 2 GET k 2 AUTH pw", "TX.EXEC 2 AUTH * 2 GET k 2 AUTH *"),
            ("auth alice pw", "auth * *"),
            ("HELLO 3 SETNAME n auth alice pw", "HELLO 3 SETNAME n auth * *"),
            ("CONFIG SET maxclients 9 RequirePass pw", "CONFIG SET maxclients 9 RequirePass *"),
            ("CONFIG SET requirepas pw group-secret s", "CONFIG SET requirepas * group-secret *"),
            ("TX.ASSERT EQ OK TX.ASSERT NOTNIL AUTH pw", "TX.ASSERT EQ OK TX.ASSERT NOTNIL AUTH *"),
        ] {
            let argv: Vec<_> = request.split(' ').map(str::as_bytes).collect();
            let argv: Vec<_> = redact_secrets(Call::new(&argv).unwrap()).collect();
            assert_eq!(argv.join(&b' '), expected.replace('*', "(redacted)").as_bytes());
        }
    }
}
