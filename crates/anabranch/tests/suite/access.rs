//! Who can reach a server or a cluster.
