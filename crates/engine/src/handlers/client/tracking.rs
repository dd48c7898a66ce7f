//! `CLIENT TRACKING`, `CACHING`, `GETREDIR` and `TRACKINGINFO`.

use std::collections::BTreeSet;
use std::ops::Bound::{Included, Unbounded};

use super::parse_on_off;
use crate::client::{Tracking, TrackingMode, get_redirect_id};
use crate::error::format_argument;
use crate::handlers::prelude::*;
use crate::handlers::shared::filter_enabled;
use crate::pubsub::Name;

pub fn subcommands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new(
            "CLIENT TRACKING <ON|OFF> [REDIRECT client-id] [PREFIX prefix [PREFIX prefix ...]] [BCAST] [OPTIN] [OPTOUT] [NOLOOP]",
            -3,
            tracking,
        )
        .flags(NOSCRIPT | NO_UNDO)
        .summary("Enables or disables invalidation messages for keys that this connection caches."),
        CommandSpec::new("CLIENT CACHING <YES|NO>", 3, caching)
            .flags(NOSCRIPT | NO_UNDO)
            .summary("Sets whether to track the next command's keys, under OPTIN or OPTOUT."),
        CommandSpec::new("CLIENT GETREDIR", 2, getredir)
            .flags(NOSCRIPT)
            .summary("Returns the id of the connection that gets this one's invalidations."),
        CommandSpec::new("CLIENT TRACKINGINFO", 2, trackinginfo)
            .flags(NOSCRIPT)
            .summary("Describes this connection's tracking."),
    ]
}

#[derive(Default)]
struct Options<'a> {
    redirect: Option<i64>,
    prefixes: Vec<&'a [u8]>,
    broadcast: bool,
    opt_in: bool,
    opt_out: bool,
    no_loop: bool,
}

impl<'a> Options<'a> {
    fn parse(cx: &Context, args: &mut Args<'a>) -> Result<Self> {
        let mut options = Self::default();
        while let Some(option) = args.next_keyword() {
            match &*option {
                b"REDIRECT" if options.redirect.is_some() => {
                    return Err(Error::new(
                        "ERR A client can only redirect to a single other client",
                    ));
                }
                b"REDIRECT" => {
                    let id = *options.redirect.insert(args.next_integer()?);
                    let unknown = "ERR The client ID you want redirect to does not exist";
                    cx.state.clients.find_key(id).ok_or(Error::new(unknown))?;
                }
                b"PREFIX" => options.prefixes.push(args.next_bytes()?),
                b"BCAST" => options.broadcast = true,
                b"OPTIN" => options.opt_in = true,
                b"OPTOUT" => options.opt_out = true,
                b"NOLOOP" => options.no_loop = true,
                _ => return Err(Error::SYNTAX),
            }
        }
        Ok(options)
    }

    /// Validates the requested mode against the client's `current` mode, and returns it.
    fn resolve_mode(&self, current: Option<TrackingMode>) -> Result<TrackingMode> {
        let switch_error = |modes| {
            let advice = "before disabling tracking for this client, and then re-enabling it";
            Err(format!("ERR You can't switch {modes} {advice} with a different mode.").into())
        };
        if !self.broadcast && !self.prefixes.is_empty() {
            return Err(Error::new("ERR PREFIX option requires BCAST mode to be enabled"));
        }
        if current.is_some_and(|mode| (mode == TrackingMode::Broadcast) != self.broadcast) {
            return switch_error("BCAST mode on/off");
        }
        match (self.opt_in, self.opt_out, current) {
            (false, false, _) => {
                Ok(if self.broadcast { TrackingMode::Broadcast } else { TrackingMode::Reads })
            }
            _ if self.broadcast => {
                Err(Error::new("ERR OPTIN and OPTOUT are not compatible with BCAST"))
            }
            (true, true, _) => {
                Err(Error::new("ERR You can't specify both OPTIN mode and OPTOUT mode"))
            }
            (true, _, Some(TrackingMode::OptOut)) | (_, true, Some(TrackingMode::OptIn)) => {
                switch_error("OPTIN/OPTOUT mode")
            }
            (true, ..) => Ok(TrackingMode::OptIn),
            (_, true, _) => Ok(TrackingMode::OptOut),
        }
    }
}

/// Finds a member that starts with `prefix` or is a prefix of it. Members do not overlap, so the
/// only candidates are its neighbours and the empty prefix, which a bare `BCAST` adds unchecked.
fn find_overlap<'a>(members: &'a BTreeSet<Name>, prefix: &[u8]) -> Option<&'a Name> {
    let before = members.range::<[u8], _>((Unbounded, Included(prefix))).next_back();
    let after = members.range::<[u8], _>((Included(prefix), Unbounded)).next();
    let mut candidates = [members.first(), before, after].into_iter().flatten();
    candidates.find(|member| member.starts_with(prefix) || prefix.starts_with(member))
}

fn validate_prefixes(requested: &[&[u8]], current: Option<&Tracking>) -> Result<BTreeSet<Name>> {
    let overlap_error = |first: &[u8], relation: &str, second: &[u8]| {
        let (first, second) = (format_argument(first), format_argument(second));
        let rule = "Prefixes for a single client must not overlap.";
        Err(format!("ERR Prefix '{first}' overlaps with {relation} prefix '{second}'. {rule}")
            .into())
    };
    let mut prefixes = BTreeSet::new();
    for &prefix in requested {
        if let Some(existing) = current.and_then(|current| find_overlap(&current.prefixes, prefix))
        {
            return overlap_error(prefix, "an existing", existing);
        }
        if let Some(earlier) = find_overlap(&prefixes, prefix) {
            return overlap_error(earlier, "another provided", prefix);
        }
        prefixes.insert(prefix.into());
    }
    Ok(prefixes)
}

fn tracking(cx: &mut Context, args: &mut Args) -> Result {
    let is_on = parse_on_off(args);
    let options = Options::parse(cx, args)?;
    if is_on? {
        let current = cx.session.tracking.as_deref();
        let mode = options.resolve_mode(current.map(|current| current.mode))?;
        let mut prefixes = validate_prefixes(&options.prefixes, current)?;
        if mode == TrackingMode::Broadcast && prefixes.is_empty() {
            prefixes.insert(Name::default());
        }
        execution::start_tracking(
            cx,
            Tracking {
                mode,
                prefixes,
                redirect: options.redirect,
                is_noloop: options.no_loop,
                ..Tracking::default()
            },
        );
    } else {
        execution::stop_tracking(cx);
    }
    cx.reply.ok();
    Ok(())
}

fn caching(cx: &mut Context, args: &mut Args) -> Result {
    let tracking = cx.session.tracking.as_mut().ok_or(Error::new(
        "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled",
    ))?;
    let (argument, mode, mode_name) = match args.next_keyword().as_deref() {
        Some(b"YES") => ("YES", TrackingMode::OptIn, "OPTIN"),
        Some(b"NO") => ("NO", TrackingMode::OptOut, "OPTOUT"),
        _ => return Err(Error::SYNTAX),
    };
    if tracking.mode != mode {
        let condition = format!("when tracking is enabled in {mode_name} mode.");
        return Err(format!("ERR CLIENT CACHING {argument} is only valid {condition}").into());
    }
    tracking.has_caching_override = true;
    cx.reply.ok();
    Ok(())
}

fn getredir(cx: &mut Context, _: &mut Args) -> Result {
    cx.reply.integer(get_redirect_id(cx.session));
    Ok(())
}

fn list_flags(tracking: &Tracking) -> Vec<&'static str> {
    let Tracking { mode, has_caching_override, .. } = *tracking;
    let flags = [
        ("on", true),
        ("bcast", mode == TrackingMode::Broadcast),
        ("optin", mode == TrackingMode::OptIn),
        ("caching-yes", mode == TrackingMode::OptIn && has_caching_override),
        ("optout", mode == TrackingMode::OptOut),
        ("caching-no", mode == TrackingMode::OptOut && has_caching_override),
        ("noloop", tracking.is_noloop),
        ("broken_redirect", tracking.is_redirect_broken),
    ];
    filter_enabled(flags).collect()
}

fn trackinginfo(cx: &mut Context, _: &mut Args) -> Result {
    let tracking = cx.session.tracking.as_deref();
    let flags = tracking.map_or(vec!["off"], list_flags);
    let prefixes: Vec<_> = tracking.iter().flat_map(|tracking| &tracking.prefixes).collect();
    cx.reply.map(3);
    cx.reply.bulk("flags");
    cx.reply.set(flags.len());
    flags.iter().for_each(|flag| cx.reply.bulk(flag));
    cx.reply.bulk("redirect");
    cx.reply.integer(get_redirect_id(cx.session));
    cx.reply.bulk("prefixes");
    cx.reply.bulks(prefixes.len(), prefixes);
    Ok(())
}
