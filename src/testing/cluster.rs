//! A rig that has taken in Kubernetes' objects as the informers of its configuration would.

use serde_json::Value;

use super::{Rig, corefile, write};
use crate::config::Config;
use crate::model::{Aspect, Change, ObjectId};
use crate::source::{Intake, KINDS, Kind, kind_of_details};

/// The puts that an informer of `kind` makes of `manifests`, which must be flawless.
fn puts(kind: &Kind, intake: &Intake, manifests: &str) -> Vec<Change> {
    let objects = manifests
        .split("\n---\n")
        .map(|text| serde_saphyr::from_str::<Value>(text).unwrap());
    let put = |object: Value| {
        let conversion = (kind.convert)(&object, intake)?;
        assert_eq!(conversion.problem, None, "in {object}");
        let metadata = &object["metadata"];
        let id = format!(
            "{}/{}/{}",
            kind.plural, metadata["namespace"], metadata["name"]
        );
        Some(Change::put(
            &ObjectId::new(id.replace('"', "")),
            &*conversion.object?,
        ))
    };
    objects
        .filter(|object| object["kind"] == kind.kind)
        .filter_map(put)
        .collect()
}

/// Its services have synced, and none of its details.
pub fn without_details(config: Config, manifests: &str) -> Rig {
    let (intake, mut rig) = (config.intake(), Rig::synced(config));
    for kind in KINDS {
        rig.apply(write("api", puts(kind, &intake, manifests)));
    }
    rig
}

/// Adds the details of one aspect, as a whole list.
pub fn list_details(rig: &mut Rig, aspect: Aspect, manifests: &str) {
    let details = puts(kind_of_details(aspect), &rig.config.intake(), manifests);
    let (id, end) = aspect.end_of_list();
    let all = details.into_iter().chain([Change::put(&id, &end)]);
    rig.apply(write(aspect.source_name(), all));
}

pub fn with_config(config: Config, manifests: &str) -> Rig {
    let mut rig = without_details(config, manifests);
    for aspect in rig.config.details() {
        list_details(&mut rig, aspect, manifests);
    }
    rig
}

/// In the Corefile, `;` stands for a line's end.
pub fn config_of(text: &str) -> Config {
    corefile(&text.replace(';', "\n"))
}

pub fn cluster(text: &str, manifests: &str) -> Rig {
    with_config(config_of(text), manifests)
}
