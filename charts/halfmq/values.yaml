# example.yaml has one of each kind, and docs/reference.md has every field.

# The BrokerCluster's name. Empty means the release's.
name: ""

# The BrokerCluster's spec. Every field has a default.
cluster: {}

# Each of these maps a name to a spec, without clusterRef. Write {} for the defaults.
# Topics and groups go by the names that clients use, such as Order_Paid. Quote a name that YAML
# would take for a number or a boolean, such as "007" or "on".
topics: {}
groups: {}
users: {}
policies: {}
