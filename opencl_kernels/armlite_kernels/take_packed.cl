{# Gather of whole rows from a product's packed weights. Those are blocks of `block` rows, each
   transposed; a texture is one such block. An item is one element of the output. #}
{% extends "kernel.cl" %}
{% import "access.cl" as access %}
{% import "vectors.cl" as vectors %}
{% from "epilogue.cl" import finish %}

{% block body %}
    const {{ indices.scalar }} given = indices[row];
    {{ x.scalar }} value = 0;
    if (given >= -size && given < size) {
      const int position = given < 0 ? given + size : given;
  {% if x.image %}
      const {{ x.vector }} texel = read_{{ vectors.name(x) }}(x, (int2)(position >> 2, c));
      value = position & 2 ? (position & 1 ? texel.w : texel.z) : (position & 1 ? texel.y : texel.x);
  {% else %}
      value = {{ access.element(x, "(position / block * channels + c) * block + position % block") }};
  {% endif %}
    }
{{ finish(epilogue, "value", "row", "c") }}
{% endblock %}
