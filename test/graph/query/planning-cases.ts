// Queries on the shop that are cheap only if bindings reach every part. None names a result by chance of order.

/** Each touches few rows, however large the shop is. */
export const narrowQueries = `
  SELECT * { ?s ?p ?o FILTER (?s IN (:p7, :u3, :absent)) }
  SELECT * { ?p :label ?l ; :sku ?k FILTER (?k = "S7" || "S8" = ?k) }
  SELECT * { ?r :about ?p OPTIONAL { ?r :rating ?x } ?p :sku "S7" }
  SELECT * { ?r :about ?p OPTIONAL { ?r :rating ?x } MINUS { ?r :by :u1 } FILTER (sameTerm(?p, :p7)) }
  SELECT * { ?r :by ?u BIND (STR(?u) AS ?text) ?r :about :p7 }
  SELECT * { :p7 :sku ?k BIND (IRI(CONCAT("http://e/u", SUBSTR(?k, 2))) AS ?u) ?u :name ?n }
  SELECT * { { ?x :about ?p } UNION { ?x :product ?p } FILTER (?p = :p7) }
  SELECT * { ?x :about|:product ?p . ?x a ?t . ?p :sku "S7" }
  SELECT * { ?t :label ?l . ?c :sub* ?t . ?p :cat ?c VALUES ?p { :p1 :p2 } }
  SELECT * { ?p :sku "S7" { SELECT ?p (COUNT(*) AS ?n) { ?o :product ?p } GROUP BY ?p HAVING (COUNT(*) > 0) } }
  SELECT * { :u7 :knows ?u OPTIONAL { SELECT DISTINCT ?u ?c { ?u :knows/:country ?c } } }
  SELECT * { ?o :product :p7 MINUS { ?o :vendor ?v . ?v :country :c1 } }
  SELECT * { :u7 :knows ?a MINUS { ?a :country ?c . ?b :country ?c . ?b :name ?m } }
  SELECT * { :u7 :knows ?a FILTER EXISTS { ?b :next ?c . ?b :knows ?d } }
  SELECT * { :u7 :knows ?a . ?b :name ?n FILTER (?a = ?b) }
  SELECT * { :p7 :sku ?k OPTIONAL { ?q :sku ?other FILTER (?other = ?k) } }
  SELECT (COUNT(*) AS ?n) { SELECT * { ?a :country ?c . ?b :country ?c FILTER (?a != ?b) } LIMIT 5 }
  SELECT (COUNT(*) AS ?n) { SELECT * { ?a :next* ?b } LIMIT 5 }
  SELECT DISTINCT ?c { ?a :country ?c . ?b :country ?c }
  SELECT (COUNT(DISTINCT ?t) AS ?n) { ?s a ?t }
  SELECT * { :u7 :knows ?a FILTER EXISTS { ?a :knows+ ?b } }
  ASK { ?a :knows ?b . ?b :knows ?c . ?c :name ?n FILTER regex(?n, "a") }`
  .trim()
  .split(/\n\s*/);

/** The same, where each subject has a graph of its own. */
export const narrowGraphQueries = `
  SELECT * { GRAPH <http://e/p7/g> { ?s ?p ?o } }
  SELECT * { GRAPH ?g { :p7 a ?t } GRAPH ?g { ?s ?p ?o } }
  SELECT * { GRAPH ?g { ?s :sku ?k } FILTER (?g = <http://e/p7/g>) }
  SELECT * { GRAPH ?g { ?r :about :p7 OPTIONAL { ?r :rating ?x } FILTER NOT EXISTS { ?r :by :u1 } } }
  SELECT * { GRAPH ?g { { ?x :about :p7 } UNION { ?x :product :p7 } BIND (EXISTS { ?x :price ?any } AS ?isOffer) } }
  SELECT * { GRAPH ?g { :T9 :sub+ ?t } }
  SELECT * { GRAPH ?g { :p7 :cat/:sub* ?t } }
  SELECT * { GRAPH ?g { ?r :about :p7 } GRAPH ?h { ?r :by ?u OPTIONAL { ?r :rating ?x } } }`
  .trim()
  .split(/\n\s*/);

/** Each touches about as many rows as it has patterns' matches, where a cross product would square that. */
export const wideQueries = `
  SELECT * { ?u :wants ?a . ?p :sku ?b FILTER (?a = ?b) }
  SELECT * { ?p :n1 ?a . ?q :n2 ?b FILTER (?a = ?b) }
  SELECT * { ?p :n1 ?a . ?q :n2 ?b FILTER (?b * 1.0 = ?a + 1e0) }
  SELECT * { ?o :until ?a . ?r :date ?b FILTER (?a = ?b) }
  SELECT * { ?u :wants ?a . ?p :sku ?b FILTER (LCASE(?a) = LCASE(STR(?b))) }
  SELECT * { ?u :wants ?a BIND (UCASE(?a) AS ?k) ?p :sku ?b FILTER (?k = ?b) }
  SELECT ?p { ?p :n1 ?a FILTER NOT EXISTS { ?q :n2 ?b FILTER (?a = ?b) } }
  SELECT DISTINCT * { ?a :name ?n . ?p :sku ?k . ?a ^:by/:about|:absent ?p }
  SELECT * { ?a :country ?c OPTIONAL { ?b :country ?c ; :wants ?w ; :knows/:next/:next :u9 } }
  SELECT * { ?a :name ?n . ?a :next+ :u20 }
  SELECT * { ?o :vendor ?v ; :price ?x { SELECT ?v (MIN(?y) AS ?least) { ?any :vendor ?v ; :price ?y } GROUP BY ?v } FILTER (?x = ?least) }`
  .trim()
  .split(/\n\s*/);
