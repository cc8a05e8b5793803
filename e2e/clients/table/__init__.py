"""One table of scenarios, for every official client. ../README.md describes the drivers."""
