use std::fs;
use std::path::Path;

use latchdb_settings::{Setting, Settings, ValueKind};
use tempfile::TempDir;

use crate::{Configuration, Flag, compatibility};

/// Writes `files` to a temporary directory and loads the first. In their text and in errors, `@`
/// stands for that directory.
fn load_files(files: &[(&str, &[u8])], flags: &[(&str, &str)]) -> Result<Configuration, String> {
    let directory = TempDir::new().unwrap();
    let directory_path = directory.path().to_str().unwrap();
    for (name, text) in files {
        let parts: Vec<_> = text.split(|&byte| byte == b'@').collect();
        fs::write(directory.path().join(name), parts.join(directory_path.as_bytes())).unwrap();
    }
    let flag = |&(name, value): &(&str, &str)| Flag {
        setting: Setting::find(name).unwrap(),
        value: value.into(),
    };
    let flags: Vec<_> = flags.iter().map(flag).collect();
    crate::load(Some(&directory.path().join(files[0].0)), &flags).map_err(|errors| {
        let errors: Vec<_> = errors.iter().map(ToString::to_string).collect();
        errors.join("\n").replace(directory_path, "@")
    })
}

fn load(text: &str, flags: &[(&str, &str)]) -> Result<Configuration, String> {
    load_files(&[("a.conf", text.as_bytes())], flags)
}

fn load_value(text: &str, flags: &[(&str, &str)], name: &str) -> String {
    (Setting::find(name).unwrap().get)(&load(text, flags).unwrap().settings)
}

#[test]
fn directives_are_parsed_as_in_redis() {
    for (text, name, expected) in [
        ("port 1\nPORT\t 2 ", "port", "2"),
        (r#"requirepass "a b\x21\"\\""#, "requirepass", r#"a b!"\"#),
        (r"requirepass 'it\'s \n'", "requirepass", r"it's \n"),
        ("requirepass #1", "requirepass", "#1"),
        ("requirepass a\nrequirepass \"\"", "requirepass", ""),
        ("group 1=a:7,2=b:8\nnode-id 2", "port", "8"),
        ("group 1=a:7\nnode-id 1\nport 6379", "port", "6379"),
        ("maxmemory 2GB", "maxmemory", "2147483648"),
        ("bind * -::*", "bind", "0.0.0.0 -::"),
        ("lua-time-limit 7", "busy-reply-threshold", "7"),
        ("commandlog-slow-execution-max-len 7", "slowlog-max-len", "7"),
        ("tls-protocols \"TLSv1.2 TLSv1.3\"", "tls-protocols", "TLSv1.2 TLSv1.3"),
        ("user a on #0f\nuser b \"(~k +get)\"", "user", "a on #0f\nb (~k +get)"),
        ("", "save", "3600 1 300 100 60 10000"),
        ("save 900 1\nsave 300 10 60 5", "save", "900 1 300 10 60 5"),
        ("save 900 1\nsave \"\"", "save", ""),
        ("save 900 1\nsave ''\nsave 5 5", "save", "5 5"),
        ("client-output-buffer-limit pubsub 64mb 8mb 60", "subscriber-buffer-limit", "67108864"),
        ("client-output-buffer-limit pubsub 0 0 0", "subscriber-buffer-limit", "1073741824"),
        (
            "client-output-buffer-limit slave 1 1 1 Normal 2gb 0 0",
            "client-reply-buffer-limit",
            "2147483648",
        ),
    ] {
        assert_eq!(load_value(text, &[], name), expected, "{text}");
    }
}

#[test]
fn line_endings_and_encoding_do_not_affect_parsing() {
    let clean = "# Caf\u{e9}'s \"server\n\nport 7000\nrequirepass \"s3cret\"\n";
    let expected =
        Settings { port: 7000, requirepass: "s3cret".into(), ..load("", &[]).unwrap().settings };
    let latin_1: Vec<u8> = clean.chars().map(|character| character as u8).collect();
    for text in [
        clean.into(),
        clean.trim_end().into(),
        clean.replace('\n', "\r\n").into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        clean.replace('\n', " \n\t").into_bytes(),
        format!("\u{feff}{clean}").into_bytes(),
        latin_1,
    ] {
        assert_eq!(load_files(&[("a.conf", &text)], &[]).unwrap().settings, expected);
    }
    let utf_16: Vec<u8> = clean.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let error = load_files(&[("a.conf", &utf_16)], &[]).unwrap_err();
    assert_eq!(error, "cannot read \"@/a.conf\": it is not UTF-8 text");
}

#[test]
fn error_has_line_number_and_omits_passwords() {
    for (line, cause) in [
        ("apendonly yes", "unknown directive apendonly; did you mean appendonly?"),
        ("require_pass s3cret", "unknown directive require_pass; did you mean requirepass?"),
        ("--prot 1", "unknown directive --prot; did you mean port?"),
        ("cluster-enable yes", "unknown directive cluster-enable; did you mean cluster-enabled?"),
        ("cluster-enabled YES", "cluster-enabled is not supported: "),
        ("slaveof 192.0.2.1 6379", "slaveof is not supported: "),
        ("min-slaves-to-write 1", "min-slaves-to-write is not supported: "),
        ("loadmodule json.so", "loadmodule is not supported: "),
        ("rename-command CONFIG s3cret", "rename-command is not supported: "),
        ("tls-key-file-pass s3cret", "tls-key-file-pass is not supported: "),
        ("databases 17", "databases must be from 1 to 16"),
        ("port 0", "port 0 turns TCP off"),
        ("appendfsync often", "invalid value \"often\" for appendfsync: "),
        ("save 60", "invalid value \"60\" for save: "),
        ("requirepass", "requirepass has no value"),
        ("requirepass s3cret too", "requirepass takes one value"),
        ("requirepass = s3cret", "requirepass takes no `=`"),
        ("requirepass=s3cret", "expected a name, a space and a value"),
        ("requirepass\u{a0}s3cret", "expected a name, a space and a value"),
        ("requirepass \"s3cret", "a quote is left open"),
        ("requirepass \"s3cret\\xff\"", "the line is not UTF-8 text"),
        ("lock-keys lock:* #jobs", "a comment needs a line of its own"),
        ("user a \">s3cret on\"", "an argument of user cannot contain a space"),
        ("client-output-buffer-limit normal 0", "client-output-buffer-limit takes a class"),
        ("include @/absent.conf", "cannot read \"@/absent.conf\": "),
        ("include @/a.conf", "\"@/a.conf\" includes itself"),
    ] {
        let error = load(&format!("# One\r\n\r\n{line}\r\n"), &[]).unwrap_err();
        assert!(error.starts_with(&format!("@/a.conf:3: {cause}")), "{error}");
        assert!(!error.contains("s3cret"), "{error}");
    }
    assert_eq!(load("zzz 1\nport x\nhz 1\nyyy 2", &[]).unwrap_err().lines().count(), 3);
    assert_eq!(load("zzz 1", &[]).unwrap_err(), "@/a.conf:1: unknown directive zzz");
}

#[test]
fn ignored_directives_are_reported_once() {
    let text = "hz 10\nHZ 20\nslave-priority 1\ncluster-enabled no\nreplicaof NO ONE\ndatabases 2";
    let Configuration { ignored, warnings, .. } = load(text, &[]).unwrap();
    assert_eq!(ignored, ["hz", "slave-priority"]);
    assert!(warnings[0].ends_with("a.conf:6: there are 16 databases, not 2"), "{warnings:?}");
}

#[test]
fn file_reduces_durability_only_with_allow_data_loss() {
    let stock = "appendonly no\nappendfsync everysec\n";
    for (extra_line, flags, expected, warning_count) in [
        ("", &[][..], ["yes", "always"], 1),
        ("appendfsync no\nallow-data-loss no", &[], ["yes", "always"], 1),
        ("allow-data-loss yes", &[], ["no", "everysec"], 0),
        ("", &[("allow-data-loss", "yes")], ["no", "everysec"], 0),
        ("", &[("appendfsync", "no")], ["yes", "no"], 1),
        ("", &[("appendonly", "no"), ("appendfsync", "no")], ["no", "no"], 0),
        ("appendonly yes\nappendfsync ALWAYS", &[], ["yes", "always"], 0),
    ] {
        let text = format!("{stock}{extra_line}");
        let actual = ["appendonly", "appendfsync"].map(|name| load_value(&text, flags, name));
        assert_eq!(actual, expected, "{text} {flags:?}");
        assert_eq!(load(&text, flags).unwrap().warnings.len(), warning_count, "{text} {flags:?}");
    }
}

#[test]
fn flags_override_file() {
    assert_eq!(load_value("port 1", &[("port", "2")], "port"), "2");
    assert_eq!(load_value("port 0", &[("port", "0")], "port"), "0");
    assert_eq!(load_value("save 1 1", &[("save", "2 2")], "save"), "2 2");
    assert_eq!(load_value("logfile /a", &[("logfile", "")], "logfile"), "");
}

#[test]
fn relative_paths_in_file_resolve_against_dir() {
    let to_absolute = |name| std::path::absolute(name).unwrap().display().to_string();
    for name in ["logfile", "pidfile", "unixsocket", "aclfile", "tls-key-file"] {
        assert_eq!(load_value(&format!("{name} x\ndir /data"), &[], name), "/data/x");
        assert_eq!(load_value(&format!("{name} x"), &[("dir", "/data")], name), "/data/x");
        assert_eq!(load_value(&format!("{name} x"), &[], name), to_absolute("x"));
        assert_eq!(load_value("dir /data", &[(name, "x")], name), to_absolute("x"));
    }
    assert_eq!(load_value("dir data", &[], "dir"), to_absolute("data"));
}

#[test]
fn includes_are_expanded_in_place() {
    let files: [(_, &[u8]); _] = [
        ("a.conf", b"save 1 1\ndir @\ninclude *.part\ninclude none/*\ninclude b.conf\nsave 5 5"),
        ("3.part", b"save 3 3"),
        ("2.part", b"save 2 2"),
        (".hidden.part", b"save 9 9"),
        ("b.conf", b"save 4 4"),
    ];
    assert_eq!(
        load_files(&files, &[]).unwrap().settings.save,
        [1, 2, 3, 4, 5].map(|count| [count; 2])
    );
    let error = load_files(&[("a.conf", b"include @/b.conf"), ("b.conf", b"\nport x")], &[]);
    assert!(error.unwrap_err().starts_with("@/b.conf:2: "));
}

#[test]
fn unbounded_file_is_rejected() {
    let errors = crate::load(Some(Path::new("/dev/zero")), &[]).unwrap_err();
    assert!(errors[0].to_string().ends_with("limited to 16 MiB"), "{errors:?}");
}

#[test]
fn includes_are_limited_in_number_and_depth() {
    let load_with_file_count = |count: usize| {
        let text = "include @/empty\n".repeat(count - 1);
        load_files(&[("a.conf", text.as_bytes()), ("empty", b"")], &[])
    };
    let load_with_depth = |depth: usize| {
        let mut files: Vec<_> = (1..=depth)
            .map(|level| (level.to_string(), format!("include @/{}", level + 1)))
            .collect();
        files[depth - 1].1.clear();
        load_files(
            &Vec::from_iter(files.iter().map(|(name, text)| (&**name, text.as_bytes()))),
            &[],
        )
    };
    assert!(load_with_file_count(1000).is_ok() && load_with_depth(16).is_ok());
    for result in [load_with_file_count(1001), load_with_depth(17)] {
        assert!(result.unwrap_err().ends_with("limited to 1000 files, 16 deep"));
    }
}

#[test]
fn path_settings_are_immutable() {
    let mut paths = Settings::ALL.iter().filter(|setting| setting.kind == ValueKind::Path);
    assert!(paths.all(|setting| setting.is_immutable));
}

#[test]
fn compatibility_table_is_consistent_with_settings() {
    for (name, handling) in compatibility::list_directives() {
        assert!(Setting::find(name).is_none(), "{name}");
        if let compatibility::Handling::Renamed(setting) = handling {
            assert!(Setting::find(setting).is_some(), "{name}");
        }
    }
}
