// Package manual has only tests, which keep the README and docs/ in step with the code.
package manual
