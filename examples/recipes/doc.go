// Package recipes is the code of docs/recipes.md. Its tests run each recipe,
// and check that the page shows it as it is here.
package recipes
