//! `kubernetes`.

use super::syntax::Line;
use super::{Draft, bcs, zones};
use crate::config::{Config, Watch, values};
use crate::model::{Name, Platform, Selector, Zones};
use crate::resolve::{Autopath, PodNames, reverse_zones};
use crate::source::{ApiAccess, Intake};

const OPTIONS: &str =
    "kubeconfig pods endpoint_pod_names ttl namespaces labels fallthrough ignore resyncperiod";

/// Reads `kubeconfig FILE [CONTEXT]`, without opening the file.
pub fn kubeconfig(option: &Line) -> Result<Option<ApiAccess>, String> {
    let args = option.args("FILE [CONTEXT]")?;
    let (path, context) = (
        args[0].text.clone().into(),
        args.get(1).map(|word| word.text.clone()),
    );
    Ok(Some(ApiAccess::Kubeconfig { path, context }))
}

pub fn kubernetes(draft: &mut Draft<'_>, line: &Line) -> Result<(), String> {
    let (mut watch, mut intake) = (Watch::of(Some(ApiAccess::InCluster)), Intake::default());
    let (mut pods, mut ttl, mut ignores_empty) = (
        PodNames::Disabled,
        Config::default().names.kubernetes_ttl,
        false,
    );
    for option in line.options()? {
        match option.key() {
            "kubeconfig" => watch.access = kubeconfig(option)?,
            "resyncperiod" => watch.resync = option.arg("DURATION")?.read(values::resync)?,
            "pods" => {
                pods = option
                    .arg("disabled|insecure|verified")?
                    .read(values::pod_names)?
            }
            "ttl" => ttl = option.arg("SECONDS")?.read(values::ttl)?,
            "endpoint_pod_names" => intake.pod_names = option.flag()?,
            "fallthrough" => {
                draft.block.rules.kubernetes_passes = zones::zones(&option.args, &Zones::all())?
            }
            "namespaces" => {
                for name in option.args("NAMESPACE...")? {
                    intake.namespaces.insert(name.parse()?);
                }
            }
            "labels" => {
                let words = option
                    .args("EXPRESSION...")?
                    .iter()
                    .map(|word| word.text.as_str());
                let selector = Vec::from_iter(words).join(" ").parse::<Selector>();
                intake.labels = selector.map_err(|cause| option.name.says(cause))?;
            }
            "ignore" => match option.arg("empty_service")? {
                what if what.text == "empty_service" => ignores_empty = true,
                what => return Err(what.unknown("value", &["empty_service"])),
            },
            "upstream" => draft.warn(
                &option.name,
                "it has no effect: an ExternalName is followed like any other name",
            ),
            "endpoint" | "tls" => {
                return Err(option.name.says(
                    "put the address and certificates in a file, and name it with kubeconfig",
                ));
            }
            "namespace_labels" => {
                return Err(option.lacked("list the namespaces with namespaces"));
            }
            "noendpoints" => return Err(option.lacked("remove it: endpoints are always watched")),
            "cidrs" => return Err(option.lacked("list the networks among the zones of kubernetes")),
            "cluster" => draft.warn(
                &option.name,
                "it has no effect here; bcsscheduler has the cluster's id",
            ),
            _ if bcs::warn_if_replaced(draft, option) => {}
            _ => return Err(option.unknown_option(line, OPTIONS)),
        }
    }
    draft.agree(line, (&watch, &intake, pods, ttl, ignores_empty))?;

    let (own, reverse) = (zones::zones(&line.args, &draft.zones)?, reverse_zones());
    let primary = own.0.iter().find(|zone| !reverse.cover(Name::as_ref(zone)));
    let primary = primary.ok_or_else(|| {
        line.name
            .says("it needs a zone that is no reverse zone, such as cluster.local")
    })?;
    let config = &mut *draft.config;
    if config.watches.insert(Platform::Kubernetes, watch).is_none() {
        config.names.cluster_domain.clone_from(primary);
    }
    let names = &mut config.names;
    (
        names.pods,
        names.kubernetes_ttl,
        names.ignore_empty_services,
    ) = (pods, ttl, ignores_empty);
    config.intake = intake;
    draft.block.rules.kubernetes = own;
    Ok(())
}

/// The search list after the cluster's domains is this machine's, as in CoreDNS.
pub fn autopath(draft: &mut Draft<'_>, line: &Line) -> Result<(), String> {
    let (names, kind) = line
        .args
        .split_at(line.args("[ZONE...] @kubernetes")?.len().saturating_sub(1));
    if kind.first().is_none_or(|word| word.text != "@kubernetes") {
        return Err(line
            .name
            .says("only pods' search lists are walked; expected: autopath [ZONE...] @kubernetes"));
    }
    draft.block.rules.autopath = Some(Autopath {
        zones: zones::zones(names, &draft.zones)?,
        searches: Vec::new(),
    });
    line.no_options()
}

/// The client's pod is always there for `log`, if pods are watched.
pub fn metadata(_: &mut Draft<'_>, line: &Line) -> Result<(), String> {
    line.no_options()
}
