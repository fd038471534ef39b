//! Parsers for the values of flags.

use std::time::Duration;

use clap::ValueEnum;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use k8s_openapi::jiff::SignedDuration;

use crate::k8s::names;
use crate::k8s::selector::Selector;
use crate::scheduler::release::Release;
use crate::verdict::trust;

/// As kubectl reads it: `90s`, `1m30s`, `500ms`, or a bare number of seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed = text.parse().map(SignedDuration::from_secs).or_else(|_| text.parse::<SignedDuration>());
    let duration = parsed
        .ok()
        .filter(|duration| duration.as_hours() <= 24 * 365)
        .and_then(|duration| Duration::try_from(duration).ok());
    duration.ok_or_else(|| "give a duration, such as 30s, 2m or 500ms".into())
}

pub fn percent(text: &str) -> Result<u32, String> {
    text.trim_end_matches('%')
        .parse()
        .ok()
        .filter(|percent| *percent <= 10_000)
        .ok_or_else(|| "give a whole percentage, such as 25%".into())
}

pub fn limit(text: &str) -> Result<usize, String> {
    text.parse().ok().filter(|&pods| pods > 0).ok_or_else(|| "give a number of pods, from 1".into())
}

/// An empty one, as from a variable that is not set, would widen a run to the whole cluster.
pub fn namespace_selector(text: &str) -> Result<Selector, String> {
    let selector = Some(text.parse::<Selector>()?).filter(|selector| !selector.is_empty());
    selector.ok_or_else(|| "give a label, such as tier=gpu, or pass -A for all namespaces".into())
}

fn pair(text: &str, form: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or_else(|| format!("write it as {form}"))?;
    Ok((key.trim().into(), value.trim().into()))
}

pub fn value_to_queue(text: &str) -> Result<(String, String), String> {
    let (value, queue) = pair(text, "VALUE=QUEUE")?;
    Ok((names::label_value(&value)?, names::queue(&queue)?))
}

pub fn added_label(text: &str) -> Result<(String, String), String> {
    let (key, value) = pair(text, "KEY=VALUE")?;
    trust::check_added_label(&key, &value).map(|()| (key, value))
}

pub fn release(text: &str) -> Result<Release, String> {
    text.parse().and_then(Release::supported)
}

/// A value of `-o` for any command but `verify`. Its metrics are not offered, and whoever asks for them is told where they are.
pub fn format<T: ValueEnum + Send + Sync + 'static>() -> impl TypedValueParser<Value = T> {
    const METRICS: &str = "prometheus";
    let offered = T::value_variants().iter().filter_map(T::to_possible_value).filter(|it| it.get_name() != METRICS);
    PossibleValuesParser::new(offered.chain([PossibleValue::new(METRICS).hide(true)])).try_map(|name| match &*name {
        METRICS => Err("only verify prints metrics; run `verify -o prometheus`, or use -o json here".into()),
        name => T::from_str(name, false),
    })
}
