//! The requests that pods sent to the API server, from its audit log.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};

use super::{Scenario, Value};

#[derive(Clone, Debug)]
pub struct Request {
    /// Such as `system:serviceaccount:NAMESPACE:NAME`.
    pub user: String,
    pub verb: String,
    /// Such as `leases` or `pods/status`.
    pub resource: String,
    /// Empty for a list.
    pub name: String,
    pub code: u64,
}

impl Request {
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
    }
}

impl Scenario {
    /// The requests about this namespace that the operator and the agents made while `action` ran.
    pub fn requests_during(&self, action: impl FnOnce()) -> Vec<Request> {
        self.requests_about(Some(&self.namespace), action)
    }

    /// The same for the whole cluster.
    pub fn all_requests_during(&self, action: impl FnOnce()) -> Vec<Request> {
        self.requests_about(None, action)
    }

    fn requests_about(&self, namespace: Option<&str>, action: impl FnOnce()) -> Vec<Request> {
        let mut log = File::open(self.place.cluster.directory.join("audit.log")).unwrap();
        log.seek(SeekFrom::End(0)).unwrap();
        action();
        let lines = BufReader::new(log)
            .lines()
            .map_while(Result::ok)
            .filter(|line| line.contains(namespace.unwrap_or_default()));
        let events = lines.filter_map(|line| serde_json::from_str::<Value>(&line).ok());
        // A watch is logged twice; it counts when it starts.
        events
            .filter(|event| namespace.is_none_or(|namespace| event["objectRef"]["namespace"] == namespace))
            .filter(|event| event["verb"] != "watch" || event["stage"] == "ResponseStarted")
            .map(|event| {
                let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
                let object = &event["objectRef"];
                let resource = format!("{}/{}", text(&object["resource"]), text(&object["subresource"]));
                Request {
                    user: text(&event["user"]["username"]),
                    verb: text(&event["verb"]),
                    resource: resource.trim_end_matches('/').to_owned(),
                    name: text(&object["name"]),
                    code: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
                }
            })
            .collect()
    }
}
