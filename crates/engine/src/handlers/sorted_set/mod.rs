//! Commands on sorted sets.

mod add;
mod algebra;
mod bounds;
mod members;
mod pop;
mod range;
mod scan;

use latchdb_collections::Scored;
use latchdb_resp::Reply;

use super::prelude::*;

pub fn commands() -> Vec<CommandSpec> {
    [
        add::commands(),
        algebra::commands(),
        scan::commands(),
        members::commands(),
        pop::commands(),
        range::commands(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// An array of `len` members, each with its score or without.
fn reply_members<'a>(
    reply: &mut Reply,
    len: usize,
    members: impl IntoIterator<Item = Scored<'a>>,
    with_scores: bool,
) {
    if !with_scores {
        return reply.bulks(len, members.into_iter().map(|scored| scored.member));
    }
    reply.pairs(len);
    for scored in members {
        reply.pair();
        reply_scored(reply, scored);
    }
}

fn reply_scored(reply: &mut Reply, Scored { member, score }: Scored) {
    reply.bulk(member);
    reply.double(score);
}

fn reply_score_or_nil(reply: &mut Reply, score: Option<f64>) {
    match score {
        Some(score) => reply.double(score),
        None => reply.nil(),
    }
}
