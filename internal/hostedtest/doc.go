// Package hostedtest tests guard on imitations of hosted services and proxies,
// which are a real Redis behind a proxy that changes some of its answers, and
// under the documented ACL. docs/services.md has the verdicts.
package hostedtest
